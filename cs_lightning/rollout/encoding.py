"""Running the encoder, with gradients where they are on."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cs_lightning.families.base import Family
from cs_lightning.families.prompt import AudioInput, Prompt
from cs_lightning.utterance import Waveform

_GPU_CLIPS = 16


def encode(family: Family, waveforms: Sequence[Waveform]) -> list[Tensor]:
    """Each clip's states, in the type that the decoder runs in. Clips of like lengths run together."""
    run, again = family.encode, family.checkpoints_activations and torch.is_grad_enabled()
    # On a CPU one padded clip fills the cores, and its output is then the same to the bit in any batch.
    # With activation checkpointing, only one clip's activations are ever held.
    size = 1 if again or (family.device.type == "cpu" and not family.template) else _GPU_CLIPS
    if again:
        run = partial(checkpoint, family.encode, use_reentrant=False)
    order = sorted(range(len(waveforms)), key=lambda index: len(waveforms[index]))
    states: dict[int, Tensor] = {}
    for start in range(0, len(order), size):
        chunk = order[start : start + size]
        states.update(zip(chunk, run([waveforms[index] for index in chunk]), strict=True))
    return [states[index].to(family.dtype).contiguous() for index in range(len(waveforms))]


def with_states(family: Family, prompts: Sequence[tuple[int, Prompt]]) -> list[tuple[int, Prompt]]:
    """A packed row's prompts for `family.run`. A model whose encoder trains uses its own, as it is now."""
    states = iter(encode(family, [p.audio.waveform for _, p in prompts if isinstance(p.audio, AudioInput)]))
    return [
        (at, p._replace(audio=next(states)) if isinstance(p.audio, AudioInput) else p) for at, p in prompts
    ]
