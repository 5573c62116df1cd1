"""Whisper's encoder over clips laid end to end, with their padding computed or taken from a template."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu

from cs_lightning.audio.io import load_audio
from cs_lightning.families.attention import AttentionSpec, Layout, VarlenLayout
from cs_lightning.families.features import log_mels
from cs_lightning.families.padding import TEMPLATE_FRAMES, FillingLayout, Plan, Template
from cs_lightning.utterance import AudioSpan, Waveform

FRAME_SAMPLES = 320
# Past a plan's start: one frame that no longer sees the clip, and one that sees the edge, as the last does.
_EXTRA_FRAMES = 3


def encode_packed(
    encoder: Any, extractor: Any, waveforms: Sequence[Waveform], template: Template | None
) -> list[Tensor]:
    """Each clip's computed frames: all 1,500, or its own followed by its plan's probes."""
    plans = [template.plan_for(len(w) // FRAME_SAMPLES) if template else None for w in waveforms]
    inputs = [_embed(encoder, extractor, *clip) for clip in zip(waveforms, plans, strict=True)]
    lengths = [len(clip) for clip in inputs]
    layout: Layout = VarlenLayout(lengths)
    if template:
        layout = FillingLayout(layout, "encoder", lengths, template)
    for states in _layers(encoder, torch.cat(inputs), layout):  # noqa: B007
        pass
    return list(encoder.layer_norm(states).split(lengths))


def _embed(encoder: Any, extractor: Any, waveform: Waveform, plan: Plan | None) -> Tensor:
    positions = encoder.embed_positions.weight
    frames = plan.start + _EXTRA_FRAMES if plan else len(positions)
    mels = log_mels(extractor, [waveform], encoder.conv1.weight, max_length=frames * FRAME_SAMPLES)
    states = gelu(encoder.conv2(gelu(encoder.conv1(mels))))[0].T.to(encoder.layer_norm.weight.dtype)
    if plan is None:
        return states + positions
    last = (plan.probes == len(positions) - 1)[:, None]
    probes = torch.where(last, states[-1], states[-2]) + positions[plan.probes]
    return torch.cat([states[: plan.start] + positions[: plan.start], probes])


def _layers(encoder: Any, states: Tensor, layout: Layout) -> Iterator[Tensor]:
    """The row before the first layer, and after each."""
    yield states
    for layer in encoder.layers:
        yield (states := layer(states[None], None, layout=layout)[0])


@cache
def _template_clips() -> list[Waveform]:
    """Any speech will do. The same two clips make a template depend on the weights alone."""
    files = sorted((Path(__file__).parents[1] / "demo_corpus" / "audio").iterdir())
    return [load_audio((AudioSpan(str(file)),))[: TEMPLATE_FRAMES * FRAME_SAMPLES] for file in files[:2]]


def make_template(encoder: Any, decoder: Any, extractor: Any, dtype: torch.dtype) -> Template:
    """The mean of two padded passes, kept in `dtype`."""
    inputs = [_embed(encoder, extractor, clip, None) for clip in _template_clips()]
    padded, attention = VarlenLayout([len(clip) for clip in inputs]), dict[str, Tensor]()

    def recording(spec: AttentionSpec, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for side, row in (("key", key), ("value", value)):
            attention[f"encoder.{spec.layer}.{side}"] = (
                row[0].mT.reshape(-1, len(inputs), len(inputs[0])).mean(1)
            )
        return padded(spec, query, key, value)

    states = [row.unflatten(0, (len(inputs), -1)) for row in _layers(encoder, torch.cat(inputs), recording)]
    output = encoder.layer_norm(states[-1]).mean(0)
    for index, layer in enumerate(decoder.layers):
        attention[f"decoder.{index}.key"] = layer.encoder_attn.k_proj(output).T
        attention[f"decoder.{index}.value"] = layer.encoder_attn.v_proj(output).T
    with torch.autocast(output.device.type, enabled=False):
        return Template.measure({name: t.to(dtype).contiguous() for name, t in attention.items()}, states)
