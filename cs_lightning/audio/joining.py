"""Laying clips end to end in windows, as they would follow one another in a long recording."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from cs_lightning.utterance import SAMPLE_RATE, Waveform

_LONGEST_PAUSE = 0.5  # Seconds.


class JoinedWindow(NamedTuple):
    """`clips` has (index, start, end) for each whole clip. One more may begin at `cut`, and outlast it."""

    waveform: Waveform
    clips: list[tuple[int, float, float]]
    cut: float | None


def join_clips(
    waveforms: Sequence[Waveform], costs: Sequence[int], max_seconds: float, max_cost: int, random: Random
) -> Iterator[JoinedWindow]:
    """Every clip whole in one window, in order. The `costs` of a window's clips add up to `max_cost` at most.

    A clip that passes the end fills the window with its start, and comes again in the next.
    """
    longest, index = int(max_seconds * SAMPLE_RATE), 0
    while index < len(waveforms):
        window, clips, filled, cut = np.zeros(longest, np.float32), [], 0, None
        first = index
        while index < len(waveforms) and (index == first or sum(costs[first : index + 1]) <= max_cost):
            waveform = waveforms[index][:longest]
            start = filled + int(random.uniform(0, _LONGEST_PAUSE) * SAMPLE_RATE)
            start = min(start, longest - len(waveform) * (index == first))
            filled = min(start + len(waveform), longest)
            window[start:filled] = waveform[: filled - start]
            if start + len(waveform) > longest:
                cut = start / SAMPLE_RATE if start < longest else None
                break
            clips.append((index, start / SAMPLE_RATE, filled / SAMPLE_RATE))
            index += 1
        yield JoinedWindow(window[:filled], clips, cut)
