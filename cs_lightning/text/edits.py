"""Edit counts between a reference and a hypothesis. Every edit costs one."""

from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from cs_lightning.text.normalize import characters, mixed_units, words

# (kind, place in the reference, place in the hypothesis); the kind is "replace", "delete" or "insert".
Edit = tuple[str, int, int]


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """The fewest edits that turn the reference's units into the hypothesis's, in order."""
    return Levenshtein.editops(reference, hypothesis).as_list()


def _errors(reference: Sequence[str], hypothesis: Sequence[str]) -> tuple[int, int]:
    return Levenshtein.distance(reference, hypothesis), len(reference)


def character_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """CER's edits and reference length."""
    return _errors(characters(reference), characters(hypothesis))


def word_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """WER's edits and reference length."""
    return _errors(words(reference), words(hypothesis))


def mixed_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """MER's edits and reference length."""
    return _errors(mixed_units(reference), mixed_units(hypothesis))
