"""What goes into a report: predictions grouped by test set, from files or from a run's folder."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import read_predictions
from cs_lightning.scoring.counts import in_order


class Evaluation(NamedTuple):
    """Systems on the same utterances, in the same order. The first is "before" and the last "after"."""

    name: str
    systems: dict[str, list[Prediction]]


def _utterances(predictions: list[Prediction]) -> list[tuple[object, ...]]:
    return [(p.id, p.pair, p.reference) for p in predictions]


def group_by_test_set(files: Iterable[tuple[str, list[Prediction]]]) -> list[Evaluation]:
    """Put (name, predictions) with the same ids and references side by side, and keep the others apart."""
    groups: list[tuple[list[tuple[object, ...]], dict[str, list[Prediction]]]] = []
    for name, predictions in files:
        ordered = in_order(predictions)
        utterances = _utterances(ordered)
        if (systems := next((systems for known, systems in groups if known == utterances), None)) is None:
            groups.append((utterances, systems := {}))
        systems[name] = ordered
    return [Evaluation(" → ".join(systems), systems) for _, systems in groups]


def last_number(path: Path) -> int:
    """The number that ends a name such as `step-000120.jsonl` or `version_3`."""
    return int(re.findall(r"\d+", "0 " + path.stem)[-1])


def run_evaluations(run: Path) -> list[Evaluation]:
    """The first and last validation of a run, then each file that `validate` and `test` wrote."""
    folder = run / "predictions"
    steps = sorted(folder.glob("step-*.jsonl"), key=last_number)
    ends = {f"step {last_number(path)}": path for path in steps[:1] + steps[-1:]}
    validations = group_by_test_set((name, read_predictions(path)) for name, path in ends.items())
    evaluations = [Evaluation(f"Validation: {name}", systems) for name, systems in validations]
    for path in [*folder.glob("validate.jsonl"), *sorted(folder.glob("test-*.jsonl"))]:
        title = "Validation" if path.stem == "validate" else f"Test: {path.stem.removeprefix('test-')}"
        evaluations.append(Evaluation(title, {path.stem: in_order(read_predictions(path))}))
    return evaluations
