"""Which of two languages a word belongs to, where their script cannot say. `wordfreq` loads on first use."""

from collections.abc import Callable
from functools import cache

from cs_lightning.text.alignment import EMBEDDED, MATRIX, NEITHER
from cs_lightning.text.pairs import Pair, language_tag

# Every list holds loans and names from other languages, so being listed is not enough.
TIMES_COMMONER = 10
# The lists end at about one use in a million words.
_UNLISTED = 1e-7
_LIST_NAMES = {"tl": "fil", "no": "nb", "hr": "sh", "bs": "sh"}


@cache
def word_labels(pair: Pair) -> Callable[[str], str] | None:
    """Maps a normalised word to its language's label. None if either language has no word list."""
    import wordfreq

    names = [_LIST_NAMES.get(tag, tag) for tag in map(language_tag, pair)]
    if not set(names) <= wordfreq.available_languages("small").keys():
        return None
    lists = [wordfreq.get_frequency_dict(name, "small") for name in names]

    def label(word: str) -> str:
        matrix, embedded = (words.get(word.casefold(), _UNLISTED) for words in lists)
        if matrix >= TIMES_COMMONER * embedded:
            return MATRIX
        return EMBEDDED if embedded >= TIMES_COMMONER * matrix else NEITHER

    return label
