"""Every path in a run's folder. docs/runs.md describes them."""

import os
import re
from itertools import count
from pathlib import Path

_EVALUATION = re.compile(r"(?:earlier-(\d+)-)?(?:validate|test-(.*))")


def step_name(step: int) -> str:
    return f"step-{step:06d}"


def last_number(path: Path) -> int:
    """The number that ends a name such as `step-000120.jsonl` or `version_3`."""
    return int(re.findall(r"\d+", "0 " + path.stem)[-1])


class RunDir:
    """Nothing needs to exist yet."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = root = Path(root)
        self.config, self.split, self.report = root / "config.yaml", root / "split.json", root / "report.html"
        self.lock, self.finished = root / ".lock", root / "finished"
        self.checkpoints, self.predictions = root / "checkpoints", root / "predictions"
        self.logs, self.preferences = root / "logs", root / "preferences"

    def __str__(self) -> str:
        return str(self.root)

    @property
    def has_begun(self) -> bool:
        return any(folder.is_dir() for folder in (self.checkpoints, self.predictions, self.logs))

    def config_of(self, stage: str) -> Path:
        """The config of "fit", "validate" or "test"."""
        return self.config if stage == "fit" else self.root / f"{stage}-config.yaml"

    def validation(self, step: int, replay: bool = False) -> Path:
        """The predictions of a validation during `fit`, or those for the held-out replay speech."""
        return self.predictions / f"{'replay-' * replay}{step_name(step)}.jsonl"

    def validations(self, replay: bool = False) -> list[Path]:
        return sorted(self.predictions.glob(f"{'replay-' * replay}step-*.jsonl"), key=last_number)

    def replay_journal(self, rank: int) -> Path:
        """The starting model's transcripts of replay speech that has no text."""
        return self.root / f".replay-{rank}.journal"

    def evaluation(self, stage: str, name: str) -> Path:
        """The predictions of "validate", or of "test" on the set `name`."""
        escaped = re.sub(r"[^\w.-]", lambda match: f"%{ord(match[0]):02X}", name)
        return self.predictions / (f"test-{escaped}.jsonl" if stage == "test" else "validate.jsonl")

    def evaluations(self) -> list[tuple[int, str, Path]]:
        """Sorted (N of an earlier file or else 0, the test set's name or else "", path)."""
        found = ((_EVALUATION.fullmatch(path.stem), path) for path in self.predictions.glob("*.jsonl"))
        return sorted((int(match[1] or 0), match[2] or "", path) for match, path in found if match)

    def next_log_version(self) -> int:
        return next(number for number in count() if not (self.logs / f"version_{number}").exists())

    def metrics_files(self) -> list[Path]:
        """Each launch's CSV log, oldest first."""
        return sorted(self.logs.glob("version_*/metrics.csv"), key=lambda path: last_number(path.parent))
