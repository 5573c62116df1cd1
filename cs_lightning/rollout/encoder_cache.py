"""Running the frozen encoder once for each clip, and keeping what fits."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cs_lightning.families.base import Family
from cs_lightning.families.prompt import Audio, AudioInput
from cs_lightning.rollout.encoding import encode
from cs_lightning.utterance import MIN_SECONDS, SAMPLE_RATE, Waveform


class EncoderCache:
    """Encodes clips, and keeps the outputs in main memory until `max_bytes` are full.

    Nothing is evicted: epochs visit every clip in turn, so eviction would only lose the next one needed.
    The key is the audio itself, so augmented audio is never mistaken for its original.
    The output of an encoder that trains would go stale, so its clips are passed on as `AudioInput`s.
    So are those whose padding is reused, which cost little to encode again.
    """

    def __init__(self, family: Family, max_bytes: int = 0) -> None:
        self.family = family
        self.room = max_bytes
        self._kept: dict[bytes, Tensor] = {}

    @torch.no_grad()
    def __call__(self, waveforms: Sequence[Waveform]) -> list[Audio]:
        if self.family.trains_encoder or self.family.template:
            return [self._input(self._padded(waveform)) for waveform in waveforms]
        device = self.family.device
        keys = [hashlib.sha256(np.ascontiguousarray(waveform).data).digest() for waveform in waveforms]
        found = {key: self._kept[key].to(device) for key in keys if key in self._kept}
        new = {key: self._padded(w) for key, w in zip(keys, waveforms, strict=True) if key not in found}
        # A frozen encoder has one type already.
        with torch.autocast(device.type, enabled=False):
            outputs = encode(self.family, list(new.values()))
        for key, output in zip(new, outputs, strict=True):
            found[key] = output
            if output.nbytes <= self.room:
                self.room -= output.nbytes
                # Validation may run in inference mode, whose tensors training could not use.
                with torch.inference_mode(False):
                    self._kept[key] = output.to("cpu", copy=True)
        return [found[key] for key in keys]

    def _input(self, waveform: Waveform) -> AudioInput:
        with self.family.computing():
            frames = self.family.encoded_length(waveform) or len(self.family.encode([waveform])[0])
        return AudioInput(waveform, frames)

    def _padded(self, waveform: Waveform) -> Waveform:
        if len(waveform) > self.family.max_seconds * SAMPLE_RATE:
            raise ValueError(
                f"a clip of {len(waveform) / SAMPLE_RATE:.1f} s is longer than the model accepts"
            )
        return np.pad(waveform, (0, max(0, round(MIN_SECONDS * SAMPLE_RATE) - len(waveform))))
