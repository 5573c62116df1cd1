"""Marking the embedded words from word frequencies, where a pair shares a script and has no marks."""

from collections.abc import Callable
from functools import cache

import regex

from cs_lightning.text.alignment import EMBEDDED, Marks
from cs_lightning.text.lexicon import word_labels
from cs_lightning.text.markup import mask_markup
from cs_lightning.text.memo import Memo
from cs_lightning.text.normalize import canonical
from cs_lightning.text.pairs import Pair
from cs_lightning.text.unspaced import is_unspaced
from cs_lightning.text.word_lists import frequencies

_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['’][\p{L}\p{M}]+)*")
_SHORTEST_STEM, _LONGEST_STEM = 4, 24


@cache
def _word_test(pair: Pair) -> Callable[[str], bool] | None:
    if pair.monolingual or not pair.shares_script or (listed := frequencies(pair.embedded)) is None:
        return None
    if label := word_labels(pair):
        return Memo[str, bool](lambda word: label(canonical(word)) == EMBEDDED).__getitem__

    def starts_with_listed(word: str) -> bool:
        """Any language spells some short strings by chance, so a shorter one must be commoner to count."""
        word = canonical(word).casefold()
        lengths = range(min(len(word), _SHORTEST_STEM), min(len(word), _LONGEST_STEM) + 1)
        return any(listed.get(word[:length], 0) >= 10.0**-length for length in lengths)

    return Memo(starts_with_listed).__getitem__


def automatic_marks(text: str, pair: Pair) -> Marks | None:
    """The ranges of the embedded words. None where scripts tell them, or their language has no word list."""
    if (is_embedded := _word_test(pair)) is None:
        return None
    words = list(_WORD.finditer(mask_markup(text)))
    if any(is_unspaced(word[0][0]) for word in words):
        return None
    return tuple(word.span() for word in words if is_embedded(word[0]))


def training_marks(text: str, pair: Pair, marks: Marks | None) -> Marks:
    """In a pair of one script, the text's own marks, or else automatic ones."""
    if pair.monolingual or not pair.shares_script:
        return ()
    return (automatic_marks(text, pair) or ()) if marks is None else marks
