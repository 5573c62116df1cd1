"""From audio to text: the one greedy path behind validation, testing and `transcribe`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cs_lightning.completion import Completion
from cs_lightning.families.encoding import Encoder
from cs_lightning.instructions import Instructions
from cs_lightning.rollout.sampler import Sample, Sampler
from cs_lightning.text.pairs import Pair
from cs_lightning.text.transcript import extract_transcript, is_well_formed
from cs_lightning.utterance import SAMPLE_RATE
from cs_lightning.windows import cut_at_pauses

if TYPE_CHECKING:
    from cs_lightning.utterance import Waveform

# -80 dB. Models invent speech in a window that holds none.
SILENCE = 1e-4


class Decoder:
    """Transcribes with one prompt wording, and reads the model's outputs."""

    def __init__(
        self,
        encoder: Encoder,
        sampler: Sampler,
        instructions: Instructions,
        max_new_tokens: int,
        max_seconds: float,
        max_tokens_per_second: float | None = None,
    ) -> None:
        self.family = sampler.family
        self.encoder, self.sampler, self.instructions = encoder, sampler, instructions
        self.max_new_tokens, self.max_seconds = max_new_tokens, max_seconds
        self.max_tokens_per_second = max_tokens_per_second
        self.tagged = instructions.tagged and self.family.follows_instructions

    def limit(self, waveform: "Waveform") -> int:
        """The most new tokens for this clip."""
        if self.max_tokens_per_second is None:
            return self.max_new_tokens
        return min(self.max_new_tokens, 16 + int(self.max_tokens_per_second * len(waveform) / SAMPLE_RATE))

    def read(self, sample: Sample) -> Completion:
        raw = self.family.detokenize(sample.tokens[: len(sample.tokens) - sample.finished])
        well_formed = is_well_formed(raw) if self.tagged else sample.finished
        return Completion(tuple(sample.tokens), raw, extract_transcript(raw), sample.finished, well_formed)

    def write(self, transcript: str) -> Completion:
        """The completion that a model should give for `transcript`."""
        raw = f"<answer>{transcript}</answer>" if self.tagged else transcript
        return Completion(self.family.target(raw), raw, transcript)

    def windows(self, waveforms: Sequence["Waveform"], pairs: Sequence[Pair]) -> list[Completion]:
        """The greedy completion of each clip that the model hears whole. Silence gives an empty one."""
        heard = [index for index, w in enumerate(waveforms) if np.abs(w).max(initial=0) >= SILENCE]
        prompts = [
            self.family.prompt(audio, self.instructions.evaluation(pairs[index]))
            for index, audio in zip(heard, self.encoder([waveforms[index] for index in heard]), strict=True)
        ]
        limits = [self.limit(waveforms[index]) for index in heard]
        samples = dict(zip(heard, self.sampler(prompts, limits), strict=True))
        return [
            self.read(samples[i][0]) if i in samples else Completion((), "", "") for i in range(len(pairs))
        ]

    def recordings(self, waveforms: Sequence["Waveform"], pairs: Sequence[Pair]) -> list[tuple[str, str]]:
        """The transcript and raw output of each recording, however long."""
        cut = [list(cut_at_pauses([waveform], self.max_seconds)) for waveform in waveforms]
        pair_of_window = [pair for pair, windows in zip(pairs, cut, strict=True) for _ in windows]
        completions = iter(self.windows([window for windows in cut for window in windows], pair_of_window))
        return [join([next(completions) for _ in windows]) for windows in cut]


def join(completions: Sequence[Completion]) -> tuple[str, str]:
    """One transcript and one raw output from those of a recording's windows."""
    return (
        " ".join(filter(None, (c.transcript for c in completions))),
        " ".join(filter(None, (c.raw for c in completions))),
    )
