"""What is counted for each utterance. Every published figure is a ratio of two sums of these counts."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from cs_lightning.prediction import Prediction
from cs_lightning.text.alignment import EMBEDDED, MATRIX, Alignment, align_utterance
from cs_lightning.text.automatic_marks import automatic_marks
from cs_lightning.text.edits import edit_counts, edit_kinds
from cs_lightning.text.failures import Failures, diagnose
from cs_lightning.text.folding import fold
from cs_lightning.text.pier import pier_counts

Counts = dict[str, NDArray[np.int64]]
Terms = NDArray[np.float64]

ERROR_RATES = ("cer", "wer", "mer")
EDITS = ("substitutions", "deletions", "insertions")
_COLUMNS = (
    *(f"{rate}_{part}" for rate in ERROR_RATES for part in (*EDITS, "length")),
    *("hallucination", "wrong_script"),
    # These need each unit's language, and are zero where "labelled" is; but a single language is "matrix".
    *("labelled", "pier_errors", "pier_length", "translatable", "translation", "omission"),
    *(f"{role}_{part}" for role in ("matrix", "embedded") for part in ("errors", "length", "lost")),
)
_CAN_SHOW = {"translation": "translatable", "omission": "labelled"}
_UNLABELLED = (0,) * (len(_COLUMNS) - _COLUMNS.index("labelled"))


def in_order(predictions: Iterable[Prediction]) -> list[Prediction]:
    """Sorted by id, so that intervals do not depend on the order of a file's rows."""
    return sorted(predictions, key=attrgetter("id"))


def with_automatic_marks(p: Prediction) -> Prediction:
    """The prediction itself, if it has marks or none can be made."""
    marks = automatic_marks(p.reference, p.pair) if p.embedded is None else None
    return p if marks is None else p._replace(embedded=marks, automatic_marks=True)


def with_marks(predictions: Sequence[Prediction]) -> list[Prediction]:
    """Automatic marks for each pair that has none of its own in any row."""
    marked = {prediction.pair for prediction in predictions if prediction.embedded is not None}
    return [p if p.pair in marked else with_automatic_marks(p) for p in predictions]


def folded(prediction: Prediction) -> Prediction:
    """The prediction with spelling variants folded on both sides."""
    p = prediction
    return p._replace(reference=fold(p.reference, p.pair), hypothesis=fold(p.hypothesis, p.pair))


def assess(prediction: Prediction) -> tuple[Alignment, Failures, tuple[int, ...]]:
    """Align and diagnose one utterance. The last item is its row for `tabulate`."""
    pair = prediction.pair
    alignment = align_utterance(prediction.reference, prediction.hypothesis, pair, prediction.embedded)
    reference, hypothesis, edits, labels, blamed = alignment
    failures = diagnose(alignment, prediction.hypothesis, pair, prediction.looped)
    kinds = edit_kinds(edits)
    mixed = kinds.count("replace"), kinds.count("delete"), kinds.count("insert"), len(reference.mixed)
    spaced = reference.words is reference.mixed and hypothesis.words is hypothesis.mixed
    words = mixed if spaced else edit_counts(reference.words, hypothesis.words)
    translation, omission, hallucination, wrong_script, lost = failures
    letters = edit_counts(reference.characters, hypothesis.characters)
    row = letters + words + mixed + (hallucination, wrong_script)
    if pair.monolingual:
        return alignment, failures, (*row, *_UNLABELLED[:-6], len(edits), len(reference.mixed), 0, 0, 0, 0)
    if labels is None:
        return alignment, failures, row + _UNLABELLED
    pier = pier_counts(alignment) or (0, 0)
    modes = True, *pier, translation is not None, bool(translation), bool(omission)
    matrix = blamed.count(MATRIX), labels.count(MATRIX), lost == pair.matrix
    embedded = blamed.count(EMBEDDED), labels.count(EMBEDDED), lost == pair.embedded
    return alignment, failures, row + modes + matrix + embedded


def tabulate(rows: Iterable[Sequence[int]]) -> Counts:
    """Rows from `assess` as one array for each count."""
    table = np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, len(_COLUMNS))
    counts = dict(zip(_COLUMNS, np.ascontiguousarray(table.T), strict=True))
    for rate in ERROR_RATES:
        counts[f"{rate}_errors"] = np.sum([counts[f"{rate}_{kind}"] for kind in EDITS], axis=0)
    return counts


def count(predictions: Iterable[Prediction]) -> Counts:
    """The counts of each prediction, in order."""
    return tabulate(assess(prediction)[2] for prediction in predictions)


def rate_terms(counts: Counts) -> dict[str, Terms]:
    """For each rate, a (2, utterances) array: what each utterance adds above and below the line."""
    terms: dict[str, tuple[NDArray[np.number | np.bool_], ...]] = {}
    errors = {rate: (counts[f"{rate}_errors"], counts[f"{rate}_length"]) for rate in (*ERROR_RATES, "pier")}
    everyone = np.ones_like(counts["labelled"])
    for rate, (edits, length) in errors.items():
        terms[rate] = edits, length
        terms[f"{rate}_mean"] = edits * (length > 0) / np.maximum(length, 1), length > 0
    terms["shr"] = counts["wrong_script"], everyone
    terms |= {mode: (counts[mode], counts[able]) for mode, able in _CAN_SHOW.items()}
    terms["hallucination"] = counts["hallucination"], everyone
    return {rate: np.array(parts, dtype=np.float64) for rate, parts in terms.items()}


def language_terms(counts: Counts, role: str) -> dict[str, Terms]:
    """Like `rate_terms`, for the units of the "matrix" or the "embedded" language alone."""
    length, lost = counts[f"{role}_length"], counts[f"{role}_lost"]
    terms = {"mer": (counts[f"{role}_errors"], length)}
    terms |= {
        mode: (counts[mode] * lost, np.minimum(length, counts[able])) for mode, able in _CAN_SHOW.items()
    }
    return {rate: np.array(parts, dtype=np.float64) for rate, parts in terms.items()}
