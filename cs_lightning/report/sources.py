"""What goes into a report: predictions grouped by test set, from files or from a run's folder."""

from collections.abc import Iterable
from typing import NamedTuple

from cs_lightning.corpora.split_record import SplitRecord
from cs_lightning.formats.run_dir import RunDir, last_number
from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import read_predictions
from cs_lightning.scoring.counts import in_order, with_marks
from cs_lightning.scoring.summaries import REPLAY_NOTE


class Evaluation(NamedTuple):
    """Systems on the same utterances, in the same order. The first is "before" and the last "after".

    `warnings` say what these utterances share with the training data.
    """

    name: str
    systems: dict[str, list[Prediction]]
    warnings: tuple[str, ...] = ()


def _utterances(predictions: list[Prediction]) -> list[tuple[object, ...]]:
    return [(p.id, p.pair, p.reference) for p in predictions]


def group_by_test_set(files: Iterable[tuple[str, list[Prediction]]]) -> list[Evaluation]:
    """Put (name, predictions) with the same ids and references side by side, and keep the others apart."""
    groups: list[tuple[list[tuple[object, ...]], dict[str, list[Prediction]]]] = []
    for name, predictions in files:
        ordered = with_marks(in_order(predictions))
        utterances = _utterances(ordered)
        if (systems := next((systems for known, systems in groups if known == utterances), None)) is None:
            groups.append((utterances, systems := {}))
        systems[name] = ordered
    return [Evaluation(" → ".join(systems), systems) for _, systems in groups]


def run_evaluations(run: RunDir) -> list[Evaluation]:
    """A run's first and last validation, the current files of `validate` and `test`, then the earlier."""
    shared, evaluations = tuple(SplitRecord.read(run.split).notes), []
    for title, replay, notes in (("Validation", False, shared), ("Forgetting", True, (REPLAY_NOTE,))):
        steps = run.validations(replay)
        ends = {f"step {last_number(path)}": path for path in steps[:1] + steps[-1:]}
        grouped = group_by_test_set((name, read_predictions(path)) for name, path in ends.items())
        evaluations += [Evaluation(f"{title}: {v.name}", v.systems, notes) for v in grouped]
    for earlier, test, path in run.evaluations():
        title = (f"Test: {test}" if test else "Validation") + (f" (earlier {earlier})" if earlier else "")
        systems = {path.stem: with_marks(in_order(read_predictions(path)))}
        evaluations.append(Evaluation(title, systems, () if test else shared))
    return evaluations
