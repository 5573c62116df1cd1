"""Heuristics that name how a transcript went wrong. docs/metrics.md gives their rules and limits."""

from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from cs_lightning.text.alignment import (
    EMBEDDED,
    MATRIX,
    NEITHER,
    Alignment,
    Marks,
    align_utterance,
    script_labels,
)
from cs_lightning.text.edits import Edit, edit_kinds, stretches
from cs_lightning.text.lexicon import word_labels
from cs_lightning.text.normalize import characters
from cs_lightning.text.pairs import Pair, foreign_letters

MODES = ("translation", "omission", "hallucination", "wrong_script")

# One word of a translation can stand for several characters of Chinese or Thai.
UNITS_PER_TRANSLATED_UNIT = 3
INSERTED_RUN = 8
LOOP_REPEATS = 4
LOOP_CHARACTERS = 12
LOOP_MAX_PERIOD = 400

_OTHER = {MATRIX: EMBEDDED, EMBEDDED: MATRIX}


class Failures(NamedTuple):
    """`translation` and `omission` are None where the units' languages are unknown. In a shared script,
    `translation` also needs word lists for both languages.

    `lost` is the code of the language that was translated or omitted.
    """

    translation: bool | None
    omission: bool | None
    hallucination: bool
    wrong_script: bool
    lost: str | None


def _loops(text: str) -> bool:
    # Before its last period a loop has at least nine characters, so it holds one of these probes,
    # and the probe comes again one period later.
    for probe in range(0, len(text) - 4, 6):
        piece, again = text[probe : probe + 4], probe
        while (again := text.find(piece, again + 1, probe + 4 + LOOP_MAX_PERIOD)) > 0:
            period, start = again - probe, probe
            while start > max(0, probe - 6) and text[start - 1] == text[start - 1 + period]:
                start -= 1
            end = start + max(LOOP_REPEATS * period, LOOP_CHARACTERS)
            if end <= len(text) and text.startswith(text[start + period : end], start):
                return True
    return False


def has_loop(text: str) -> bool:
    """Whether something repeats four times in a row, over at least twelve normalised characters."""
    return _loops(characters(text))


def _has_inserted_run(edits: list[Edit]) -> bool:
    """Whether an unbroken stretch of edits adds `INSERTED_RUN` units, more than a translation would."""
    if len(edits) < INSERTED_RUN or edit_kinds(edits).count("insert") < INSERTED_RUN:
        return False
    return any(
        stop - answer >= max(end - start + INSERTED_RUN, (end - start) * UNITS_PER_TRANSLATED_UNIT)
        for start, end, answer, stop in stretches(edits)
    )


def _guessed_labels(alignment: Alignment, labels: str, pair: Pair) -> str:
    """The hypothesis's labels in a shared script, taken from the reference units they align with.

    A word counts as the other language only if it is a word of that language, and no respelling of the one
    that was said. Anything else is a mishearing.
    """
    reference, hypothesis = alignment.reference.mixed, alignment.hypothesis.mixed
    label_of = word_labels(pair) or (lambda _: NEITHER)
    guessed: list[str] = []
    read = 0
    for kind, place, answer in alignment.edits:
        guessed += labels[read:place]
        read = place + (kind != "insert")
        if kind == "insert":
            guessed.append(NEITHER)
        elif kind == "replace":
            written = label_of(hypothesis[answer])
            unlike = Levenshtein.normalized_distance(reference[place], hypothesis[answer]) > 0.5
            guessed.append(written if unlike and written != NEITHER else labels[place])
    return "".join(guessed) + labels[read:]


def _loss(alignment: Alignment, labels: str, pair: Pair) -> tuple[bool, bool, str | None]:
    """Whether a language was translated, whether it was omitted, and which."""
    blamed = alignment.blamed
    if 2 * blamed.count(MATRIX) <= labels.count(MATRIX) and 2 * blamed.count(EMBEDDED) <= labels.count(
        EMBEDDED
    ):
        return False, False, None  # Half of each language is intact.
    if (label_of := script_labels(pair)) is not None:
        answered = "".join(map(label_of.__getitem__, alignment.hypothesis.mixed))
    else:
        answered = _guessed_labels(alignment, labels, pair)
    missing, label = 0, MATRIX
    for candidate in _OTHER:
        spoken, written = labels.count(candidate), answered.count(candidate)
        if 2 * written < spoken and spoken - written > missing:
            missing, label = spoken - written, candidate
    if not missing:
        return False, False, None
    other = _OTHER[label]
    replaced = deleted = 0
    for kind, place, answer in alignment.edits:
        if kind == "delete":
            deleted += labels[place] == label
        elif answered[answer] == other:
            replaced += kind == "insert" or labels[place] == label
    translation = replaced * UNITS_PER_TRANSLATED_UNIT >= missing
    omission = not translation and 2 * deleted > labels.count(label)
    language = pair.matrix if label == MATRIX else pair.embedded
    return translation, omission, language if translation or omission else None


def diagnose(alignment: Alignment, hypothesis: str, pair: Pair, looped: bool = False) -> Failures:
    """The failure modes of an aligned utterance. `hypothesis` is its text before normalising.

    `looped` says that an earlier try at it looped.
    """
    reference, answer, edits, labels, _ = alignment
    wrong_script = bool(foreign_letters(hypothesis, pair))
    hallucination = looped or (
        bool(edits)
        and (_has_inserted_run(edits) or (_loops(answer.characters) and not _loops(reference.characters)))
    )
    if labels is None:
        return Failures(None, None, hallucination, wrong_script, None)
    translation, omission, lost = _loss(alignment, labels, pair)
    told = script_labels(pair) is not None or word_labels(pair) is not None
    return Failures(translation if told else None, omission, hallucination, wrong_script, lost)


def failure_modes(
    reference: str, hypothesis: str, pair: Pair, embedded: Marks | None = None, looped: bool = False
) -> Failures:
    """Align two texts and name the failure modes."""
    return diagnose(align_utterance(reference, hypothesis, pair, embedded), hypothesis, pair, looped)
