"""Recordings in, timed text out, in bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from cs_lightning.audio.io import stream_audio
from cs_lightning.errors import UserError
from cs_lightning.families import Family
from cs_lightning.instructions import Instructions
from cs_lightning.rollout.recognizer import Segment, Transcript, Window, WindowDecoder
from cs_lightning.saving.pretrained import load_recognizer, resolve_model
from cs_lightning.support.checks import require_range
from cs_lightning.support.plugins import load_plugin
from cs_lightning.text.pairs import Pair
from cs_lightning.transcription.journal import WindowJournal
from cs_lightning.transcription.read_ahead import read_ahead
from cs_lightning.utterance import SAMPLE_RATE, AudioSpan, Utterance, Waveform

# Windows are sorted by length within a pool of this many batches.
_POOL_BATCHES = 4


class Transcriber:
    """Decodes as validation does: greedily, with the prompt that the model was validated with.

    Args:
        model: A hub id, a model folder, an export or a run.
        device: By default a GPU if there is one.
        dtype: By default bfloat16 on a GPU, and float32 on a CPU.
        batch_size: Windows decoded at once. By default 64 on a GPU and 8 on a CPU.
        max_new_tokens: For each window. By default the limit of the run that trained the model, or 512.
        max_seconds: The longest window. By default the run's, or 30.
        family: A family plugin, or its import path, which gets the arguments that it was trained with.
        language: What Whisper and Qwen3-ASR are told. By default the run's, or the matrix language.
        instructions: The prompts, or a plugin's import path. By default those that the run stored.
        reuse_padding: Compute Whisper's padding once, if a check agrees. By default as in the run, or on.
        redecode_loops: Decode a window that loops again. By default as in the run, or on.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        device: str | None = None,
        dtype: torch.dtype | None = None,
        batch_size: int | None = None,
        max_new_tokens: int | None = None,
        max_seconds: float | None = None,
        family: Family | str | None = None,
        language: str | None = None,
        instructions: Instructions | str | None = None,
        reuse_padding: bool | None = None,
        redecode_loops: bool | None = None,
    ) -> None:
        require_range("", 1, batch_size=batch_size, max_new_tokens=max_new_tokens, max_seconds=max_seconds)
        given = {"max_new_tokens": max_new_tokens, "max_seconds": max_seconds, "language": language}
        given |= {"reuse_padding": reuse_padding, "redecode_loops": redecode_loops}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if max_new_tokens:
            changes["max_tokens_per_second"] = None
        if isinstance(instructions, str):
            instructions = load_plugin(instructions, Instructions)
        self._source = resolve_model(os.fspath(model))
        plugin = self._source.options.family_plugin(family)
        self.recognizer = load_recognizer(self._source, device, dtype, plugin, instructions, **changes)
        self.batch_size = batch_size or (64 if self.recognizer.family.device.type == "cuda" else 8)

    def __call__(self, audio: str | os.PathLike[str], pair: str | Pair) -> str:
        """The text of one file."""
        path, languages = os.fspath(audio), Pair.parse(pair) if isinstance(pair, str) else pair
        (transcript,) = self.transcribe([Utterance(path, (AudioSpan(path),), "", languages)])
        if transcript.error:
            raise UserError(transcript.error)
        return transcript.text

    def transcribe(
        self,
        utterances: Iterable[Utterance],
        progress: Callable[[float], object] = float,
        journal: Path | None = None,
    ) -> Iterator[Transcript]:
        """A transcript for each utterance, in order, as soon as it is done. A bad file stops no other.

        `progress` is called with the seconds of audio that each step has finished. Each window's text
        is added to the file `journal`, and a window that it already holds is not decoded again.
        """
        decoder = WindowJournal(journal, self.recognizer, self._source) if journal else self.recognizer
        recordings = ((u, chain.from_iterable(map(stream_audio, u.audio))) for u in utterances)
        return self.recognizer.transcribe(
            recordings, self._pools, partial(self._by_length, decoder.decode_windows, progress)
        )

    def _pools(self, windows: Iterator[Window]) -> Iterator[list[Window]]:
        pool: list[Window] = []
        for window in read_ahead(windows, self.batch_size):
            pool.append(window)
            lengths = [len(w.waveform) for w in pool if w.waveform is not None]
            # Full windows gain nothing from sorting, so long recordings hold only one batch of them.
            full = sum(lengths) >= self.batch_size * self.recognizer.max_seconds * SAMPLE_RATE
            if full or len(lengths) == self.batch_size * _POOL_BATCHES:
                yield pool
                pool = []
        yield pool

    def _by_length(
        self,
        decode: WindowDecoder,
        progress: Callable[[float], object],
        waveforms: Sequence[Waveform],
        pairs: Sequence[Pair],
    ) -> list[list[Segment]]:
        order = sorted(range(len(waveforms)), key=lambda index: -len(waveforms[index]))
        batches = max(1, round(len(order) / self.batch_size))
        decoded: dict[int, list[Segment]] = {}
        for number in range(batches):
            batch = order[number * len(order) // batches : (number + 1) * len(order) // batches]
            clips = [waveforms[index] for index in batch]
            decoded.update(zip(batch, decode(clips, [pairs[index] for index in batch]), strict=True))
            progress(sum(map(len, clips)) / SAMPLE_RATE)
        return [decoded[index] for index in range(len(waveforms))]
