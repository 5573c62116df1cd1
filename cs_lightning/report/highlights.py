"""An alignment's errors as ranges of the text as it was written, and the confusions at switch points."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

import regex
from rapidfuzz.distance import Levenshtein

from cs_lightning.text.alignment import EMBEDDED, MATRIX, NEITHER, Alignment
from cs_lightning.text.edits import align, stretches
from cs_lightning.text.failures import UNITS_PER_TRANSLATED_UNIT
from cs_lightning.text.markup import mask_markup
from cs_lightning.text.memo import Memo
from cs_lightning.text.normalize import canonical, characters
from cs_lightning.text.unspaced import is_unspaced

SUBSTITUTED, DELETED, INSERTED = range(3)
# A longer stretch of errors is a failure of the whole utterance, and will not come again.
CONFUSION_UNITS = 6
NEAR_MISS = 0.4  # The share of letters that may differ. Beyond it, the letters in common are chance.
_JOINED = regex.compile(r"[\p{M}\u200c\u200d]|(?<=[\p{ccc=9}\u200d])\p{L}")

_NORMALISED_LENGTH: Memo[str, int] = Memo(lambda character: len(characters(character)))

# A text, and a flat list of (start, end, kind) in its code points.
Marked = tuple[str, list[int]]
Runs = list[tuple[int, int, int]]


def _mark(text: str, length: int, runs: Runs) -> Marked:
    """Carry runs over from the `length` normalised characters to `text`."""
    if not runs:
        return text, []
    produced = list(accumulate(map(_NORMALISED_LENGTH.__getitem__, mask_markup(text))))
    if produced[-1] != length:  # Some characters compose, so show them composed.
        text = canonical(text)
        produced = list(accumulate(map(_NORMALISED_LENGTH.__getitem__, text)))
    ranges: list[int] = []
    for first, end, kind in runs:
        start, stop = bisect_right(produced, first), bisect_left(produced, end) + 1
        if not text.isascii():  # A browser cannot shape a letter apart from its marks.
            while start and _JOINED.match(text, start):
                start -= 1
            while _JOINED.match(text, stop):
                stop += 1
        if ranges and start < ranges[-2]:
            ranges[-2] = max(stop, ranges[-2])
        else:
            ranges += start, stop, kind
    return text, ranges


def _kinds(offsets: list[int], start: int, end: int, opposite: int, unmatched: int) -> Runs:
    """One side of a stretch of errors: substituted as far as the other side's units can account for."""
    middle = min(end, start + opposite * UNITS_PER_TRANSLATED_UNIT)
    runs = (start, middle, SUBSTITUTED), (middle, end, unmatched)
    return [(offsets[first], offsets[stop], kind) for first, stop, kind in runs if first < stop]


def _letters(offset: int, start: int, end: int, replaced: bool, unmatched: int) -> Runs:
    return [(offset + start, offset + end, SUBSTITUTED if replaced else unmatched)] * (start < end)


def highlight(reference: str, hypothesis: str, alignment: Alignment) -> tuple[Marked, Marked]:
    """Both texts with their errors: the letters of a near miss, and else whole stretches of units.

    Where words differ only in their spaces, they are coloured whole.
    """
    sides = alignment.reference.mixed, alignment.hypothesis.mixed
    ours, theirs = ([0, *accumulate(map(len, units))] for units in sides)
    spoken, written = [], []
    for start, end, first, last in stretches(alignment.edits):
        said, heard = "".join(sides[0][start:end]), "".join(sides[1][first:last])
        if 0 < Levenshtein.normalized_distance(said, heard, score_cutoff=NEAR_MISS) <= NEAR_MISS:
            for a, b, c, d in stretches(align(said, heard)):
                spoken += _letters(ours[start], a, b, c < d, DELETED)
                written += _letters(theirs[first], c, d, a < b, INSERTED)
        else:
            spoken += _kinds(ours, start, end, last - first, DELETED)
            written += _kinds(theirs, first, last, end - start, INSERTED)
    return _mark(reference, ours[-1], spoken), _mark(hypothesis, theirs[-1], written)


def _phrase(units: list[str]) -> str:
    """Units with spaces between them, except where their script has none."""
    text = "".join(units[:1])
    for before, unit in pairwise(units):
        text += unit if is_unspaced(before[-1]) and is_unspaced(unit[0]) else f" {unit}"
    return text


def confusions(alignment: Alignment) -> Iterator[tuple[str, str]]:
    """(said, written) for each short stretch of errors that touches a change of language."""
    reference, hypothesis, edits, labels, _ = alignment
    if labels is None:
        return
    for start, end, first, last in stretches(edits):
        if max(end - start, last - first) <= CONFUSION_UNITS:
            around = labels[max(start - CONFUSION_UNITS, 0) : start].rstrip(NEITHER)[-1:]
            around += labels[start:end] + labels[end : end + CONFUSION_UNITS].lstrip(NEITHER)[:1]
            if MATRIX in around and EMBEDDED in around:
                yield _phrase(reference.mixed[start:end]), _phrase(hypothesis.mixed[first:last])
