"""What a model is asked, and what it answers. No torch, since rewards and prompts are text work."""

from typing import NamedTuple

from cs_lightning.text.pairs import Pair


class Request(NamedTuple):
    """What a prompt may draw on, besides the audio. It never holds anything from the reference.

    A family that follows instructions reads `instruction`, which already quotes any draft. The others
    read `pair` and `draft`.
    """

    pair: Pair
    instruction: str
    draft: str | None = None


class Completion(NamedTuple):
    """One output of the model.

    Attributes:
        tokens: With the end token, if it came.
        raw: The decoded text.
        transcript: `raw` without answer tags or a preamble.
        finished: It reached an end token before the length limit.
        well_formed: It has the form that was asked for: exactly one tagged answer or, where no tags
            were asked for, an end.
    """

    tokens: tuple[int, ...]
    raw: str
    transcript: str
    finished: bool = True
    well_formed: bool = True
