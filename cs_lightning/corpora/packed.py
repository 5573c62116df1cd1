"""A sequence of utterances that stays small at millions of rows."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

import msgspec

from cs_lightning.utterance import Utterance

_ENCODER = msgspec.msgpack.Encoder()
_decode = msgspec.msgpack.Decoder(Utterance).decode


class PackedUtterances(Sequence[Utterance]):
    """Utterances in one buffer, decoded on access.

    It takes a third of a list's memory, and forked loader workers never copy it by touching reference counts.
    """

    def __init__(self, utterances: Iterable[Utterance] = ()) -> None:
        self._buffer = buffer = bytearray()
        self._offsets = offsets = array("Q", [0])
        for utterance in utterances:
            _ENCODER.encode_into(utterance, buffer, -1)
            offsets.append(len(buffer))
        self._rows: Sequence[int] = range(len(offsets) - 1)

    def take(self, indices: Iterable[int]) -> "PackedUtterances":
        """Those utterances, sharing this buffer."""
        view = PackedUtterances()
        view._buffer, view._offsets = self._buffer, self._offsets
        view._rows = array("Q", map(self._rows.__getitem__, indices))
        return view

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Utterance]:
        return map(self._unpack, self._rows)

    @overload
    def __getitem__(self, index: int) -> Utterance: ...
    @overload
    def __getitem__(self, index: slice) -> "PackedUtterances": ...
    def __getitem__(self, index: int | slice) -> "Utterance | PackedUtterances":
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        return self._unpack(self._rows[index])

    def _unpack(self, row: int) -> Utterance:
        return _decode(self._buffer[self._offsets[row] : self._offsets[row + 1]])


def take(utterances: Sequence[Utterance], indices: Iterable[int]) -> Sequence[Utterance]:
    """Those utterances, still packed if they were."""
    if isinstance(utterances, PackedUtterances):
        return utterances.take(indices)
    return [utterances[index] for index in indices]
