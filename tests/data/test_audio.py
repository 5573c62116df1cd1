import gc
import os
import tracemalloc

import numpy as np
import pytest
from av.filter import Graph

from cs_lightning import audio
from cs_lightning.audio import load_audio, recording_seconds, stream_audio
from cs_lightning.errors import UserError
from cs_lightning.utterance import AudioSpan
from tests.data.sounds import clip, encode, put, tone

FORMATS = [
    ("wav", 8_000),
    ("wav", 16_000),
    ("flac", 22_050),
    ("mp3", 48_000),
    ("m4a", 44_100),
    ("opus", 48_000),
    ("webm", 48_000),
]


def span(path, *times, **fields):
    return AudioSpan(str(path), *times, **fields)


@pytest.mark.parametrize(("kind", "rate"), FORMATS)
def test_a_recording_and_a_span_of_it_hold_the_sound_of_their_times(tmp_path, kind, rate):
    path = put(tmp_path / f"a.{kind}", encode(tone(6, rate, 60, glide=10), kind, rate))
    expected, whole = tone(6, 16_000, 60, glide=10), load_audio([span(path)])
    assert whole.dtype == np.float32
    assert len(whole) / 16_000 == pytest.approx(6, abs=0.03)
    assert recording_seconds(span(path)) == pytest.approx(6, abs=0.06)
    assert np.abs(whole[1000:95_000] - expected[1000:95_000]).mean() < 0.01
    slack = 24 if kind == "webm" else 0  # Samples. WebM rounds its times to the millisecond.
    for start, end in [(0.25, 1.0), (3.7, 4.95)]:
        part, first = load_audio([span(path, start, end)]), round(start * 16_000)
        assert len(part) == round((end - start) * 16_000)
        shifts = range(first - slack, first + slack + 1)
        assert min(np.abs(part - whole[shift:][: len(part)]).mean() for shift in shifts) < 0.005


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="threads are counted through /proc")
@pytest.mark.parametrize(("kind", "rate"), FORMATS)
def test_decoding_starts_no_thread_that_a_forked_worker_would_wait_for(tmp_path, kind, rate):
    chunks = stream_audio(span(put(tmp_path / f"a.{kind}", clip(0.5, kind, rate))))
    before = set(os.listdir("/proc/self/task"))
    next(chunks)
    assert set(os.listdir("/proc/self/task")) <= before


@pytest.mark.parametrize("channels", [2, 8])
def test_channels_are_averaged_or_chosen(tmp_path, channels):
    planes = np.stack([tone(0.5, hertz=200 * (n + 1)) for n in range(channels)])
    path = put(tmp_path / "a.wav", encode(planes))
    np.testing.assert_allclose(load_audio([span(path)]), planes.mean(0), atol=1e-4)
    np.testing.assert_allclose(load_audio([span(path, channel=1)]), planes[1], atol=1e-4)
    with pytest.raises(UserError, match="no channel 8"):
        load_audio([span(path, channel=8)])


def test_a_long_file_streams_in_bounded_memory_and_a_span_decodes_only_itself(tmp_path, monkeypatch):
    path = put(tmp_path / "long.wav", encode(tone(600, 8000), rate=8000))
    tracemalloc.start()
    samples = sum(len(chunk) for chunk in stream_audio(span(path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 600 * 16_000
    assert peak < samples * 4 / 4

    decoded, resampled = [], audio._resampled

    def counting(frames, seconds):
        return resampled((decoded.append(frame.samples) or frame for frame in frames), seconds)

    monkeypatch.setattr(audio, "_resampled", counting)
    assert len(load_audio([span(path, 400, 402)])) == 32_000
    assert 2 <= sum(decoded) / 8000 < 4


def test_spans_join_and_may_lie_inside_an_archive(tmp_path):
    packed = put(tmp_path / "pack", b"junk" + clip(0.25) + b"more")
    joined = load_audio([span(put(tmp_path / "a.wav", clip(0.5))), span(packed, member=(4, len(clip(0.25))))])
    np.testing.assert_allclose(joined, np.concatenate([tone(0.5), tone(0.25)]), atol=1e-4)


@pytest.mark.parametrize(
    ("content", "times", "message"),
    [
        (None, (), "no such file"),
        (b"", (), "not readable as audio"),
        (b"not audio " * 100, (), "not readable as audio"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", (), "git lfs pull"),
        (clip(0.5)[:78], (), "no sound"),
        (clip(0.5), (0.0, 450.0), "ends before 450 s"),
        (clip(0.5), (20.0, None), "ends before 20 s"),
    ],
    ids=["missing", "empty", "text", "lfs", "header", "milliseconds", "late"],
)
def test_unreadable_audio_is_named(tmp_path, content, times, message):
    if content is not None:
        put(tmp_path / "a.wav", content)
    with pytest.raises(UserError, match=f"a.wav: .*{message}"):
        load_audio([span(tmp_path / "a.wav", *times)])


@pytest.mark.parametrize("read", [recording_seconds, lambda span: load_audio([span])])
def test_a_truncated_mp3_is_not_heard_in_part(tmp_path, read):
    with pytest.raises(UserError, match=r"cut short, at 2\.\d of 4\.0 s"):
        read(span(put(tmp_path / "a.mp3", clip(4, "mp3")[: len(clip(4, "mp3")) * 6 // 10])))


def test_resamplers_do_not_pile_up(tmp_path):
    path = put(tmp_path / "a.wav", clip(0.5, rate=48_000))
    gc.collect()
    for _ in range(20):
        load_audio([span(path)])
    assert sum(type(thing) is Graph for thing in gc.get_objects()) <= 2


def test_neither_a_name_nor_a_playlist_makes_ffmpeg_open_something_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "real.wav", clip(0.5))
    put(tmp_path / "concat:real.wav", clip(0.25))
    assert len(load_audio([span("concat:real.wav")])) == 4000
    playlist = put(tmp_path / "list.wav", "ffconcat version 1.0\n" + "file real.wav\n" * 20)
    with pytest.raises(UserError, match="not readable"):
        load_audio([span(playlist)])
