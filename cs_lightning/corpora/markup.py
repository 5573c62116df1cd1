"""What corpora write into transcripts besides speech."""

import re
import unicodedata

Marks = tuple[tuple[int, int], ...]

_MARK = re.compile(r"\*\*(\s*+[^*]++)\*\*")
_TAG = re.compile(r"</?[A-Za-z][\w-]*/?>|\[(?:unk|noise|laughter|vocalized-noise)\]", re.IGNORECASE)
_UNSPACED = r"\u3001-\u30ff\u3400-\u9fff\uff01-\uff0f\uff1a-\uff1f\uff61-\uff9f"
_WIDE_PUNCTUATION = r"\u3001\u3002\u300c-\u300f\uff01\uff0c\uff1f"
_IDLE_SPACE = re.compile(
    rf"(?<=[{_UNSPACED}]) +(?=[{_UNSPACED}])| +(?=[{_WIDE_PUNCTUATION}])|(?<=[{_WIDE_PUNCTUATION}]) +"
)


def split_marks(text: str) -> tuple[str, Marks | None]:
    """`太**cool**了` as its plain text and the ranges of its marked words. Unpaired stars stay text."""
    if "**" not in text:
        return text, None
    pieces = _MARK.split(text)
    if any("**" in piece for piece in pieces[::2]):
        return text, None
    marks, position = [], 0
    for index, piece in enumerate(pieces):
        if index % 2:
            marks.append((position, position + len(piece)))
        position += len(piece)
    return "".join(pieces), tuple(marks)


def remove_tags(text: str) -> str:
    """Without noise tags such as `<v-noise>`, `<FIL/>` and `[UNK]`. Other bracketed words are speech."""
    return " ".join(_TAG.sub(" ", text).split())


def remove_seame_markup(text: str) -> str:
    """Without SEAME's noises, such as `(ppl)`. What its brackets and `#` enclose was spoken, and stays."""
    plain = remove_tags(unicodedata.normalize("NFKC", text))
    return " ".join(re.sub(r"(?i)\(\s*pp[a-z]\s*\)|[][()#]", " ", plain).split())


def close_up(text: str) -> str:
    """Without the spaces that a tokeniser put between Chinese or Japanese characters."""
    return _IDLE_SPACE.sub("", text)
