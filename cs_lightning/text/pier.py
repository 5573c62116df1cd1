"""Errors by the language they fall on, and the point-of-interest error rate (PIER, arXiv 2501.09512)."""

from cs_lightning.text.alignment import EMBEDDED, Marks, align_utterance
from cs_lightning.text.edits import Edit
from cs_lightning.text.pairs import Pair


def edit_labels(labels: str, edits: list[Edit]) -> str:
    """The label of each edit's reference unit. An insertion belongs to the next unit, or to the last."""
    if not labels:
        return ""
    labels += labels[-1]
    return "".join([labels[place] for _, place, _ in edits])


def has_switch(labels: str) -> bool:
    """Whether PIER counts the utterance: it has embedded words, and something else."""
    return 0 < labels.count(EMBEDDED) < len(labels)


def switch_point_errors(
    reference: str, hypothesis: str, pair: Pair, embedded: Marks | None = None
) -> tuple[int, int] | None:
    """Edits at embedded-language words and the number of those words, or None if PIER leaves this out."""
    _, _, edits, labels = align_utterance(reference, hypothesis, pair, embedded)
    if labels is None or not has_switch(labels):
        return None
    return edit_labels(labels, edits).count(EMBEDDED), labels.count(EMBEDDED)
