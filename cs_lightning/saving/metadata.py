"""An export's `cs_lightning.json`."""

from pathlib import Path

import msgspec

from cs_lightning.rollout.options import DecodingOptions
from cs_lightning.saving.checkpoint import read_versioned

FORMAT_VERSION = 1
METADATA = "cs_lightning.json"


class Stage(msgspec.Struct):
    """One round of training behind an export. `replay_before` is the starting model's `replay/cer`."""

    method: str
    updates: int
    adapter: dict[str, object] | None
    scores: dict[str, float]
    notes: list[str] = []
    encoder: str = "frozen"
    replay_before: float | None = None


class Metadata(msgspec.Struct, kw_only=True):
    """It names no folder of the machine that trained, since exports get published."""

    format_version: int = FORMAT_VERSION
    cs_lightning: str
    base: str
    stages: list[Stage]
    decoding: DecodingOptions = msgspec.field(name="wording")


def read_metadata(folder: Path) -> Metadata | None:
    return (
        read_versioned(folder / METADATA, Metadata, FORMAT_VERSION) if (folder / METADATA).exists() else None
    )
