"""The error that users can fix."""


class UserError(Exception):
    """Bad input or settings. The message names the place and the remedy; the CLI shows no traceback."""
