"""The small corpus that comes with the package."""

from pathlib import Path
from typing import Any

from cs_lightning.datamodules.manifest import ManifestDataModule

DEMO_CORPUS = Path(__file__).parents[1] / "demo_corpus"


class DemoDataModule(ManifestDataModule):
    """Model-written German, Spanish and Russian sentences with English phrases, spoken by espeak-ng.

    Name any manifest of your own, and the bundled ones are not used at all.
    """

    def __init__(self, **kwargs: Any) -> None:
        splits = ("train", "val", "test")
        if not any(kwargs.get(split) for split in splits):
            kwargs |= {split: str(DEMO_CORPUS / f"{split}.jsonl") for split in splits}
        super().__init__(**kwargs)
