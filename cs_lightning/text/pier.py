"""The point-of-interest error rate (PIER, arXiv 2501.09512)."""

from cs_lightning.text.alignment import EMBEDDED, Marks, align_utterance
from cs_lightning.text.pairs import Pair


def has_switch(labels: str) -> bool:
    """Whether PIER counts the utterance: it has embedded words, and something else."""
    return 0 < labels.count(EMBEDDED) < len(labels)


def switch_point_errors(
    reference: str, hypothesis: str, pair: Pair, embedded: Marks | None = None
) -> tuple[int, int] | None:
    """Edits at embedded-language words and the number of those words, or None if PIER leaves this out."""
    *_, labels, blamed = align_utterance(reference, hypothesis, pair, embedded)
    if labels is None or not has_switch(labels):
        return None
    return blamed.count(EMBEDDED), labels.count(EMBEDDED)
