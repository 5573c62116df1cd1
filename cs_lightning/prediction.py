"""What a model answers, and the record of one transcribed utterance."""

from typing import NamedTuple

from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import AudioSpan, Utterance


class Completion(NamedTuple):
    """One output of the model.

    Attributes:
        tokens: With the end token, if it came.
        raw: The decoded text.
        transcript: `raw` without answer tags or a preamble.
        finished: It reached an end token before the length limit.
        well_formed: It has the form that was asked for: exactly one tagged answer or, where no tags
            were asked for, an end.
        looped: The greedy output looped, so the window was decoded again.
    """

    tokens: tuple[int, ...]
    raw: str
    transcript: str
    finished: bool = True
    well_formed: bool = True
    looped: bool = False


class Prediction(NamedTuple):
    """A system's transcript beside the true one. `raw` is its output before tags and preambles came off.

    `error` says why the system gave no transcript, or only part of one. `looped` says that its first try
    looped, which counts as a hallucination however good the second is. `automatic_marks` says that
    scoring made `embedded` from word lists; no file stores such marks.
    """

    id: str
    pair: Pair
    reference: str
    hypothesis: str
    raw: str | None = None
    speaker: str | None = None
    embedded: tuple[tuple[int, int], ...] | None = None
    audio: tuple[AudioSpan, ...] = ()
    error: str | None = None
    looped: bool = False
    automatic_marks: bool = False

    @classmethod
    def of(cls, utterance: Utterance, hypothesis: str, raw: str | None = None) -> "Prediction":
        u = utterance
        return cls(u.id, u.pair, u.reference, hypothesis, raw, u.speaker, u.embedded, u.audio)
