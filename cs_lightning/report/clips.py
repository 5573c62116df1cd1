"""Short recordings as MP3 data URLs."""

import base64
import io
from collections.abc import Sequence

import av
import numpy as np

from cs_lightning.audio import stream_audio
from cs_lightning.errors import UserError
from cs_lightning.utterance import SAMPLE_RATE, AudioSpan

MAX_SECONDS = 60
_BIT_RATE = 32_000


def clip_url(spans: Sequence[AudioSpan]) -> str | None:
    """The spans' sound, or None where it is not at hand or lasts longer than `MAX_SECONDS`."""
    chunks = []
    try:
        for span in spans:
            for chunk in stream_audio(span):
                chunks.append(chunk)
                if sum(map(len, chunks)) > MAX_SECONDS * SAMPLE_RATE:
                    return None
    except UserError:
        return None
    if not chunks:
        return None
    frame = av.AudioFrame.from_ndarray(np.concatenate(chunks)[None], format="fltp", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp3") as container:
        stream = container.add_stream("mp3", rate=SAMPLE_RATE, layout="mono", bit_rate=_BIT_RATE)
        stream.codec_context.thread_count = 1  # Codec threads can hang loader workers that fork later.
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return "data:audio/mpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
