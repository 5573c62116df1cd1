"""Train audio LLMs to transcribe code-switched speech."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cs_lightning.trainer import Trainer
    from cs_lightning.transcription.transcriber import Transcriber

__all__ = ["Trainer", "Transcriber"]

_HOMES = {"Trainer": "trainer", "Transcriber": "transcription.transcriber"}


def __getattr__(name: str) -> Any:
    """These import torch, which scoring and `--help` must not."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
