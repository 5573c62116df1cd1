"""Folding spelling variants together: traditional Chinese to simplified, Arabic to its bare letters."""

from functools import cache, partial
from typing import Any

from cs_lightning.text.memo import Memo
from cs_lightning.text.pairs import Pair

FOLDED_SIGNATURE = "fold:hant+arabic-marks"

# Tanwin, short vowels, shadda and sukun; the dagger alef; tatweel.
_ARABIC = {*range(0x064B, 0x0653), 0x0670, 0x0640}
_FIRST_HAN = 0x3400


@cache
def _simplifier() -> Any:
    from opencc import OpenCC

    return OpenCC("t2s")


def _fold_character(han: bool, code_point: int) -> int:
    if code_point in _ARABIC:
        return ord("\N{WORD JOINER}")  # Normalising deletes it; until then marks keep their offsets.
    if han and code_point >= _FIRST_HAN and chr(code_point).isalpha():
        return ord(_simplifier().convert(chr(code_point))[0])
    return code_point


@cache
def _table(pair: Pair) -> Memo[int, int]:
    # In Japanese a simplified character is a misspelling, and folding would merge distinct kanji.
    return Memo(partial(_fold_character, "jpn" not in pair))


def fold(text: str, pair: Pair) -> str:
    """Fold character by character, so that both sides fold alike whatever surrounds them."""
    return text.translate(_table(pair))
