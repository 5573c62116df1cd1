"""Blending trained weights with those that training started from (WiSE-FT, arXiv 2109.01903)."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor


def blended(name: str, trained: Tensor, base: Tensor, base_share: float) -> Tensor:
    """An adapter's first matrix stays whole: its second starts at zero, and so scales the product."""
    if not base_share or ".lora_A." in name:
        return trained
    return trained.float().lerp(base.to(trained.device).float(), base_share)


class Blend:
    """Keeps the starting values of `weights` in main memory, in the type that they were loaded in."""

    def __init__(self, weights: Mapping[str, Tensor], base_share: float) -> None:
        self.weights, self.base_share = weights if base_share else {}, base_share
        self._base = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The weights hold the blend, in place, and afterwards their own values again."""
        trained = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}
        try:
            with torch.no_grad():
                for name, weight in self.weights.items():
                    weight.data.copy_(blended(name, weight, self._base[name], self.base_share))
            yield
        finally:
            for name, weight in self.weights.items():
                weight.data.copy_(trained[name])
