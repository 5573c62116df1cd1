"""Both papers at small scale, through the command line and configs: `python -m experiments`."""
