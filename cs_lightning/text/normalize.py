"""Text to the units that error rates count: characters, words and mixed units."""

import unicodedata
from typing import NamedTuple

import regex

from cs_lightning.errors import UserError
from cs_lightning.text.memo import Memo

# Raise the version whenever a change here can move a score.
SIGNATURE = f"v1|nfkc|lower|no-format|no-punctuation|numbers:as-written|unicode:{unicodedata.unidata_version}"
# About three hours of speech. Alignment time grows with the square of the length.
MAX_CHARACTERS = 200_000

_APOSTROPHES = "'’"
# The second half takes in signs that these scripts share (ー, 〆), but not accents that Latin uses too.
_UNSPACED = regex.compile(
    r"(?V1)[\p{sc=Hani}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}\p{sc=Laoo}\p{sc=Khmr}\p{sc=Mymr}"
    r"[[\p{scx=Hani}\p{scx=Hira}\p{scx=Kana}]--\p{scx=Latn}]]"
)
# Separates mixed units inside a word. A format character, so none survives from the input.
_BREAK = "\N{SOFT HYPHEN}"


class Units(NamedTuple):
    """One text as CER, WER and MER see it."""

    characters: str
    words: list[str]
    mixed: list[str]


def is_unspaced(character: str) -> bool:
    """Whether the character's script is written without spaces between words."""
    return bool(_UNSPACED.match(character))


def _rewrite(code_point: int) -> str | int | None:
    character = chr(code_point)
    category = unicodedata.category(character)
    if category == "Cf" or character in _APOSTROPHES:
        return None
    if category[0] == "P":
        return ord(" ")
    return f"{_BREAK}{character}{_BREAK}" if is_unspaced(character) else code_point


_REWRITES = Memo(_rewrite)


def _nfkc(text: str) -> str:
    if unicodedata.is_normalized("NFKC", text):
        return text
    # The same result as one NFKC call, which in CPython tries to compose every Han character.
    return check_length(unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text)))


def check_length(text: str) -> str:
    """`text`, unless it is too long to align."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(
            f"a transcript of {len(text):,} characters is past the limit of {MAX_CHARACTERS:,}; "
            "split it into shorter utterances."
        )
    return text


def units(text: str) -> Units:
    """Normalise `text` once and split it three ways."""
    spaced = _nfkc(check_length(text)).lower().translate(_REWRITES)
    if _BREAK not in spaced:
        words = spaced.split()
        return Units("".join(words), words, words)
    words = spaced.replace(_BREAK, "").split()
    return Units("".join(words), words, spaced.replace(_BREAK, " ").split())


def characters(text: str) -> str:
    """What CER compares: NFKC, lower case, without format characters, punctuation or white space."""
    return units(text).characters


def words(text: str) -> list[str]:
    """What WER compares: apostrophes go, and other punctuation separates words as spaces do."""
    return units(text).words


def mixed_units(text: str) -> list[str]:
    """What MER compares: words, but each character of a script written without spaces stands alone."""
    return units(text).mixed
