"""Where derived data is kept, and writing it so that a kill never leaves half a file."""

import hashlib
import os
from pathlib import Path


def cache_path(kind: str, *key: object) -> Path:
    """A path for data that can be made again, under `$HF_HOME/assets/cs-lightning`, named after `key`."""
    from huggingface_hub import constants

    name = hashlib.blake2b(repr(key).encode(), digest_size=16).hexdigest()
    return Path(constants.HF_ASSETS_CACHE, "cs-lightning", kind, name).absolute()


def fingerprint(path: str | os.PathLike[str]) -> tuple[str, int, int]:
    """Changes when the file does."""
    status = os.stat(path)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns
