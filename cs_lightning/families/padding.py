"""Whisper's padding, computed once for the model and not for each clip.

Whisper pads every clip to 30 s and keeps its attention sinks there, so the padding cannot be cut off. But its
states hardly depend on the clip. A template keeps the keys and values of a padded pass. A clip then computes
its own frames and a few probe frames. Every other frame is its template, shifted as its probe is.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, one_hot

from cs_lightning.families.attention import AttentionSpec

PROBES = 24  # Frames that stand for the rest of the padding.
TAIL = 25  # Frames after a clip's end that it still sways.
TEMPLATE_FRAMES = 75  # A template's clips are this long, so it knows no padding before that.
_SINK_NORM = 3.0  # Times the median. A sink varies from clip to clip, and is like no other frame.
_SINK_NEIGHBOURS = 2
_MOST_SINKS = 100  # Where there are more, as in the small models, they can stand for each other.
_LENGTH_UNIT = 10


class Plan(NamedTuple):
    """The frames from `start` on are padding.

    Attributes:
        probes: `(probes,)` positions of those that are computed.
        owners: `(probes, frames - start)`, with a 1 at the probe that each frame follows.
    """

    start: int
    probes: Tensor
    owners: Tensor


class Template:
    """What one set of weights makes of padding.

    Args:
        tensors: "encoder.N.key" and "encoder.N.value" are `(width, frames)`, as are "decoder.N.key" and
            "decoder.N.value" of cross-attention. "distances" says how unlike two frames are, and "sinks"
            which frames follow no other.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = dict(tensors)
        self._distances, self._sinks = tensors["distances"].cpu(), tensors["sinks"].cpu()
        self.frames = len(self._sinks)
        self.probes = PROBES + int(self._sinks.sum())
        self._plans: dict[int, Plan] = {}

    @classmethod
    def measure(cls, attention: Mapping[str, Tensor], states: Sequence[Tensor]) -> "Template":
        """From the mean keys and values, and from `(clips, frames, width)` states between the layers."""
        norms = torch.stack([layer.float().norm(dim=-1) for layer in states]).flatten(0, 1)
        peaks = (norms / norms.median(1, keepdim=True).values).amax(0)
        peaks[: TEMPLATE_FRAMES + TAIL] = 0
        peaks = max_pool1d(peaks[None], 2 * _SINK_NEIGHBOURS + 1, 1, _SINK_NEIGHBOURS)[0]
        sinks = peaks > _SINK_NORM
        sinks &= sinks.sum() <= _MOST_SINKS
        sinks[-1] = True  # It sees the edge of the convolutions.
        centred = [(mean := layer.float().mean(0)) - mean[TEMPLATE_FRAMES:].mean(0) for layer in states]
        features = torch.cat([layer / layer.norm(dim=1).median() for layer in centred], 1)
        features = features[:, :: -(-features.shape[1] // 512)]
        return cls({**attention, "distances": torch.cdist(features, features), "sinks": sinks})

    def plan_for(self, frames: int) -> Plan | None:
        """For a clip with that many frames of its own. None where too little padding is left to pay."""
        start = -(-(max(frames, TEMPLATE_FRAMES) + TAIL) // _LENGTH_UNIT) * _LENGTH_UNIT
        return self.plan(start) if start + 2 * self.probes <= 0.9 * self.frames else None

    def plan(self, start: int) -> Plan:
        """The sinks stand for themselves. The other probes are each as far as can be from those before."""
        if start not in self._plans:
            distances, sinks = self._distances[start:, start:], self._sinks[start:]
            nearest = torch.where(sinks, -1.0, torch.inf)
            owners = sinks.cumsum(0) - 1
            probes, frame = sinks.nonzero()[:, 0].tolist(), int(distances[:, ~sinks].mean(1).argmin())
            frame = int(nearest.argmax()) if sinks[frame] else frame
            while len(probes) < self.probes:
                owners[distances[frame] < nearest] = owners[frame] = len(probes)
                nearest = torch.minimum(nearest, distances[frame])
                probes.append(frame)
                nearest[frame] = -1
                frame = int(nearest.argmax())
            like = self.tensors["encoder.0.key"]
            # Validation may run in inference mode, whose tensors training could not use.
            with torch.inference_mode(False):
                positions = torch.tensor(probes, device=like.device) + start
                self._plans[start] = Plan(start, positions, one_hot(owners, self.probes).T.to(like))
        return self._plans[start]

    def fill(self, name: str, computed: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """Each clip's keys or values at all frames, from a row's `(1, heads, rows, size)` computed ones."""
        heads, template, filled = computed.shape[1], self.tensors[name], []
        for clip in computed[0].split(list(lengths), 1):
            if clip.shape[1] < self.frames:
                start, probes, owners = self.plan(clip.shape[1] - self.probes)
                # With frames as columns, one product fills all heads, and attention needs no copy.
                own, probed = clip.mT.flatten(0, 1).split([start, self.probes], 1)
                padding = torch.addmm(template[:, start:], probed - template[:, probes], owners)
                clip = torch.cat([own, padding], 1).unflatten(0, (heads, -1)).mT
            filled.append(clip[None])
        return filled


class FillingLayout:
    """Hands a layout each clip's keys and values at all frames, as if all had been computed.

    `stack` is "encoder" or "decoder", and `lengths` counts each clip's computed frames.
    """

    def __init__(self, layout: Any, stack: str, lengths: Sequence[int], template: Template) -> None:
        self.layout, self.stack, self.lengths, self.template = layout, stack, lengths, template

    def __call__(self, spec: AttentionSpec, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if not spec.cross:
            return self.layout(spec, query, key, value)
        keys = self.template.fill(f"{self.stack}.{spec.layer}.key", key, self.lengths)
        values = self.template.fill(f"{self.stack}.{spec.layer}.value", value, self.lengths)
        return self.layout(spec, query, keys, values)
