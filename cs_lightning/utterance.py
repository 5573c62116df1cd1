"""The records that every corpus becomes, and the batch that every module receives."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from cs_lightning.text.pairs import Pair

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Waveform: TypeAlias = "NDArray[np.float32]"  # As text, so that scoring need not import numpy.
SAMPLE_RATE = 16_000
MIN_SECONDS = 0.05  # Shorter audio gives some models no frame at all.
REPLAY = "replay"  # The name of the held-out replay speech among the validation sets.

Channel = int | tuple[int, ...] | None


class AudioSpan(NamedTuple):
    """A stretch of one recording, in seconds. No `end` means to its end.

    `channel` is one channel, several to mix, or None to mix them all. `member` is the (offset, size) in
    bytes of the recording where `path` is an archive of many. `mixed_with` lists the (path, channel) of
    further files of the same recording, which are mixed in over the same times.
    """

    path: str
    start: float = 0.0
    end: float | None = None
    channel: Channel = None
    member: tuple[int, int] | None = None
    mixed_with: tuple[tuple[str, Channel], ...] | None = None


class Utterance(NamedTuple):
    """One thing said. `audio` has several spans when clips are joined.

    `embedded` holds the character ranges of `reference` that the corpus marks as embedded-language
    words, or None where it has no marks. `rejected` is a wrong transcript, for DPO. `seconds` is the length
    where it is known; datamodules measure it. Utterances of one `group` (a sentence's readings, a
    conversation's turns) stay on one side of a split.
    """

    id: str
    audio: tuple[AudioSpan, ...]
    reference: str
    pair: Pair
    speaker: str | None = None
    embedded: tuple[tuple[int, int], ...] | None = None
    rejected: str | None = None
    seconds: float | None = None
    group: str | None = None


class Batch:
    """One rank's share of an update or of an evaluation step.

    Not a dataclass, so that Lightning neither casts nor moves its contents.

    Attributes:
        utterances: Never empty.
        waveforms: Mono float32 at `SAMPLE_RATE`, one for each utterance.
        total: Utterances in this step over all ranks, fillers aside.
        filler: This rank's share was empty. It holds a copy of another rank's utterance so that it can
            take part in collectives, and nothing may count it.
        name: The evaluation set that it comes from, or "train".
        replay: The replayed speech that goes into the same update, if any does.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        waveforms: Sequence[Waveform],
        total: int | None = None,
        filler: bool = False,
        name: str = "train",
        replay: "Batch | None" = None,
    ) -> None:
        self.utterances = utterances
        self.waveforms = waveforms
        self.total = len(utterances) if total is None else total
        self.filler = filler
        self.name = name
        self.replay = replay
