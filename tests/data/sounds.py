"""Small recordings and manifests made for tests."""

import io
import json
from functools import cache
from pathlib import Path

import av
import numpy as np

CODECS = {
    "wav": ("wav", "pcm_s16le"),
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "m4a": ("ipod", "aac"),
    "opus": ("ogg", "libopus"),
    "webm": ("webm", "libopus"),
}


def tone(seconds, rate=16_000, hertz=440.0, glide=0.0):
    time = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * (hertz + glide * time) * time)).astype(np.float32)


def encode(samples, kind="wav", rate=16_000, options=None):
    """`samples` is (samples,) or (channels, samples)."""
    planes, buffer = np.atleast_2d(samples), io.BytesIO()
    layout = {1: "mono", 2: "stereo", 8: "7.1"}[len(planes)]
    with av.open(buffer, "w", CODECS[kind][0], options=options or {}) as file:
        stream = file.add_stream(CODECS[kind][1], rate, layout=layout)
        stream.codec_context.thread_count = 1  # Tests fork loader workers.
        frame = av.AudioFrame.from_ndarray(planes.T.reshape(1, -1).copy(), format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


@cache
def clip(seconds=0.5, kind="wav", rate=16_000):
    return encode(tone(seconds, rate), kind, rate)


def put(path, content) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def put_rows(path, rows) -> Path:
    return put(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def manifest(folder, count=6, name="train", seconds=lambda n: 0.5, **columns) -> str:
    """A manifest with its audio. A column is a value, or a function of the row's number."""
    columns = {"text": lambda n: f"第{n}个 {name} meeting", "pair": "cmn-eng"} | columns
    rows = []
    for n in range(count):
        put(folder / f"{name}{n}.wav", clip(seconds(n)))
        cells = {key: value(n) if callable(value) else value for key, value in columns.items()}
        rows.append({"audio": f"{name}{n}.wav"} | cells)
    return str(put_rows(folder / f"{name}.jsonl", rows))
