from random import Random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning.audio.joining import join_clips


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(800, 48000), st.integers(1, 12)), max_size=9), st.integers(0, 9))
def test_every_clip_lies_whole_at_its_times_and_only_a_cut_one_is_left_without(clips, seed):
    waveforms = [np.full(samples, n + 1, np.float32) for n, (samples, _) in enumerate(clips)]
    windows = list(join_clips(waveforms, [cost for _, cost in clips], 3.0, 10, Random(seed)))

    assert [index for window in windows for index, _, _ in window.clips] == list(range(len(clips)))
    for waveform, placed, cut in windows:
        expected = np.zeros(len(waveform), np.float32)
        for index, start, end in placed:
            expected[round(start * 16000) : round(end * 16000)] = waveforms[index]
        if cut is not None:
            expected[round(cut * 16000) :] = placed[-1][0] + 2
        assert np.array_equal(waveform, expected)
        assert len(waveform) == 48000 if cut is not None else len(waveform) <= 48000
        assert len(placed) == 1 or sum(clips[index][1] for index, _, _ in placed) <= 10
