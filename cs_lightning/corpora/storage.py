"""Where derived data is kept, and writing it so that a kill never leaves half a file."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
