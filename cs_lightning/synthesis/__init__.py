"""Speech from code-switched text."""

from cs_lightning.synthesis.engine import Engine

__all__ = ["Engine"]
