"""Blending trained weights with those that training started from (WiSE-FT, arXiv 2109.01903)."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

TOLERANCE = 1.02
_STEPS = 3


def blended(name: str, trained: Tensor, base: Tensor, base_share: float) -> Tensor:
    """An adapter's first matrix stays whole: its second starts at zero, and so scales the product."""
    if not base_share or ".lora_A." in name:
        return trained
    return trained.float().lerp(base.to(trained.device).float(), base_share)


class Blend:
    """Keeps the starting values of `weights` in main memory, in the type that they were loaded in."""

    def __init__(self, weights: Mapping[str, Tensor], max_base_share: float) -> None:
        self.weights = weights if max_base_share else {}
        self.max_base_share, self.base_share = max_base_share, 0.0
        self._base = {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    def choose(self, loss: Callable[[], float]) -> None:
        """Take the largest share of the base that leaves the validation `loss` near its lowest."""
        losses: dict[float, float] = {}
        for step in range(_STEPS + 1):
            self.base_share = round(self.max_base_share * step / _STEPS, 4)
            with self.applied():
                losses[self.base_share] = loss()
            if losses[self.base_share] > TOLERANCE * min(losses.values()):
                break
        near = (share for share, value in losses.items() if value <= TOLERANCE * min(losses.values()))
        self.base_share = max(near, default=0.0)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The weights hold the blend, in place, and afterwards their own values again."""
        weights = self.weights if self.base_share else {}
        trained = {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
        try:
            with torch.no_grad():
                for name, weight in weights.items():
                    weight.data.copy_(blended(name, weight, self._base[name], self.base_share))
            yield
        finally:
            for name, weight in weights.items():
                weight.data.copy_(trained[name])
