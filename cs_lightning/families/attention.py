"""Hands a stock transformer's attention to a layout, which knows which tokens attend to which.

Every pass runs as one unpadded row of tokens. The layout travels with the call as a keyword argument, so
there is no global state and no copy of any model's layers.
"""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_NAME = "cs_lightning"
# Not cuDNN's, which makes a new plan for each new shape: packed rows hardly ever repeat one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_QUERY_ROWS = 384  # Their scores stay in a CPU's cache.


class AttentionSpec(NamedTuple):
    """One attention module. `cross` says that its keys come from the audio, not from the row."""

    layer: int
    cross: bool
    scale: float | None
    softcap: float | None


class Layout(Protocol):
    def __call__(self, spec: AttentionSpec, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Take `(1, heads, tokens, size)` tensors; return `(tokens, heads, size)`."""


def attend(
    spec: AttentionSpec,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
) -> Tensor:
    """Attention over `(batch, heads, tokens, size)` tensors. `mask` is added to the scores."""
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    query, key = query.to(value.dtype), key.to(value.dtype)
    mask = None if mask is None else mask.to(value.dtype)
    scale = query.shape[-1] ** -0.5 if spec.scale is None else spec.scale
    if (
        spec.softcap is None
        and spec.cross
        and mask is None
        and value.is_cpu
        and value.dtype == torch.bfloat16
    ):
        return _attend_by_products(query * scale, key, value)
    if spec.softcap is None:
        if key.stride(-1) > 1:  # The fused kernels would refuse it.
            key, value = key.contiguous(), value.contiguous()
        with sdpa_kernel(_KERNELS) if value.is_cuda else nullcontext():
            return scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=spec.scale)
    scores = torch.tanh(query @ key.mT * (scale / spec.softcap)) * spec.softcap
    if causal:
        mask = scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
    scores = scores if mask is None else scores + mask
    return scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value


def _attend_by_products(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Over audio in bfloat16, a CPU's plain products are up to three times as fast as its fused kernel."""
    parts = [(rows @ key.mT).softmax(-1) @ value for rows in query.split(_QUERY_ROWS, 2)]
    return torch.cat(parts, 2) if parts[1:] else parts[0]


def split_row(row: Tensor | Sequence[Tensor], lengths: Sequence[int]) -> Sequence[Tensor]:
    """The parts of a `(1, heads, tokens, size)` row. Those of reused padding come split already."""
    return row.split(list(lengths), 2) if isinstance(row, Tensor) else row


class VarlenLayout:
    """The layout of an encoder over clips laid end to end: each sees all of itself."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = list(lengths)

    def __call__(self, spec: AttentionSpec, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        clips = zip(*(split_row(part, self.lengths) for part in (query, key, value)), strict=True)
        return torch.cat([attend(spec, *clip)[0].transpose(0, 1) for clip in clips])


@torch.compiler.disable
def _delegate(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    spec = AttentionSpec(module.layer_idx, not module.is_causal, scaling, softcap)
    return layout(spec, query, key, value)[None], None


AttentionInterface.register(_NAME, _delegate)


def use_layouts(stack: Any) -> None:
    """From now on `stack` needs `layout=`. Its config may be shared with other parts, so it gets a copy."""
    shared = stack.config
    own = copy.copy(shared)
    for module in stack.modules():
        if getattr(module, "config", None) is shared:
            module.config = own
    stack.set_attn_implementation({"": _NAME})
