"""Reading a translator's reply, and judging whether it is the failure that was asked for."""

import re
from collections import Counter

import regex

from cs_lightning.preferences.phrases import splice
from cs_lightning.preferences.requests import WIDE, Request
from cs_lightning.preferences.source import Rejected
from cs_lightning.text.alignment import EMBEDDED, MATRIX, align_utterance, script_labels
from cs_lightning.text.failures import UNITS_PER_TRANSLATED_UNIT, has_loop
from cs_lightning.text.normalize import Units
from cs_lightning.text.pairs import foreign_letters

# With fewer units than this in the target language, a fair translation may well change them all.
_ANCHOR_UNITS = 6
_WRAPPED = re.compile(r'<text>(.*)</text>|"([^"]*)"|“([^“”]*)”|「([^「」]*)」', re.DOTALL)
_OUTER_PUNCTUATION = regex.compile(r"^[\p{P}\s]+|[\p{P}\s]+$")
# Each is chatter only if the speaker did not say something of its kind too.
_CHATTER = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"translat|翻译|翻譯|译文|翻訳|번역|übersetz|tradu[ciktzç]|перев[оеё]д|ترجم",
        r"^[^:：]{0,80}[:：](?!\d)|[(（]\s*(?:note|注)",
        r"\bas an ai\b|language model|语言模型",
        r"\bi (?:can(?:not|['’]t)|am unable to) (?:assist|comply|fulfil)",
        r"</?(?:text|context|think)>|```|\*\*",
        r"\n",
    )
]


def read_reply(request: Request, reply: str, finished: bool) -> Rejected:
    """The rejected text that a reply makes. A dropped one keeps the reply, for whoever asks why."""
    reference, kind = request.utterance.reference, "span" if request.span else "translation"
    text = reply.partition("</think>")[2].strip() if "</think>" in reply else reply.strip()
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[wrapped.lastindex or 0].strip()
    for narrow, wide in WIDE.items():
        if narrow in reference:
            text = text.replace(wide, narrow)
    if fault := _fault(request, text) if finished else "cut_off":
        return Rejected(request.utterance.id, reply, kind, fault)
    if request.span:
        text = splice(reference, request.span, _OUTER_PUNCTUATION.sub("", text))
    return Rejected(request.utterance.id, text, kind)


def _size(text: Units) -> float:
    """About how many words, in any script."""
    return (len(text.words) + len(text.mixed)) / 2


def _fault(request: Request, text: str) -> str | None:
    original, pair, marks = request.original, request.utterance.pair, request.utterance.embedded
    if request.span and marks is not None:
        marks = ((0, len(original)),) if request.target == pair.matrix else ()
    alignment = align_utterance(original, text, pair, marks)
    asked, answered = alignment.reference, alignment.hypothesis
    if not answered.characters:
        return "empty"
    if answered.characters == asked.characters:
        return "same"
    if (
        any(pattern.search(text) and not pattern.search(original) for pattern in _CHATTER)
        or _size(answered) > 3 * _size(asked) + 2
        or (has_loop(text) and not has_loop(original))
    ):
        return "chatter"
    if set(foreign_letters(text, pair)) - set(original):
        return "wrong_script"
    return _not_a_translation(request, asked.mixed, alignment.labels, answered.mixed)


def _not_a_translation(
    request: Request, asked: list[str], labels: str | None, answered: list[str]
) -> str | None:
    """Units are counted, not aligned, because a translation reorders them.

    Between joined clips, deleting one clip also leaves a single language, and so does replying with only the
    other clip's translation. So new words must arrive, and those already in the target language must stay.
    """
    pair, new = request.utterance.pair, Counter(answered) - Counter(asked)
    if labels is None:
        return None if new else "omitted"
    target, lost = (MATRIX, EMBEDDED) if request.target == pair.matrix else (EMBEDDED, MATRIX)
    staying, going = (
        Counter(unit for unit, its in zip(asked, labels, strict=True) if its == label)
        for label in (target, lost)
    )
    if (label_of := script_labels(pair)) is not None:
        written = "".join(map(label_of.__getitem__, answered))
        left, arrived = written.count(lost), sum(n for unit, n in new.items() if label_of[unit] == target)
    else:
        left, arrived = ((Counter(answered) - staying) & going).total(), new.total()
    if 2 * left >= going.total():
        return "not_translated"
    if arrived * UNITS_PER_TRANSLATED_UNIT < going.total() - left and not (request.span and arrived):
        return "omitted"
    if staying.total() >= _ANCHOR_UNITS and 3 * (staying & Counter(answered)).total() < staying.total():
        return "rewritten"
    return None
