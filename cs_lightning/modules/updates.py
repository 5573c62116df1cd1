"""One optimizer update, the same in one process, under DDP and under ZeRO-2."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from torch import Tensor
from torch.optim import Optimizer

Schedule = Literal["constant", "linear", "cosine"]


class Outcome(NamedTuple):
    """`loss` is this rank's share. A `skipped` update met a non-finite value, and changed nothing."""

    loss: Tensor
    grad_norm: float
    skipped: bool


class OptimizerOptions(NamedTuple):
    """`SpeechModule`'s arguments of the same names. `factory` is its `optimizer`."""

    learning_rate: float
    schedule: Schedule = "constant"
    warmup_updates: int = 0
    factory: Callable[[Iterable, float], Optimizer] | None = None
    max_grad_norm: float = 1.0

    def build(self, weights: list[Any]) -> Optimizer:
        """From weights, or from parameter groups, each of which may have a `peak_rate` of its own."""
        if self.factory:
            return self.factory(weights, self.learning_rate)
        return torch.optim.AdamW(weights, self.learning_rate, weight_decay=0.0, fused=True)

    def factor(self, update: int, total: float, time_spent: float = 0.0) -> float:
        """What a peak rate is multiplied by, after that many updates and that share of a time budget."""
        if update < (warmup := self.warmup_updates):
            return (update + 1) / warmup
        done = min(1.0, max(time_spent, (update - warmup) / max(1, total - warmup)))
        factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return factors[self.schedule]


def run_update(
    module: LightningModule,
    losses: Sequence[Callable[[], Tensor]],
    options: OptimizerOptions,
    factor: float,
) -> Outcome:
    """Take one backward pass for each loss, then one step.

    Each gives a share of the whole update's loss: the shares on all ranks add up to it.
    Every rank must have the same number of them.
    """
    strategy = module.trainer.strategy
    engine = strategy.deepspeed_engine if isinstance(strategy, DeepSpeedStrategy) else None
    optimizer: Any = module.optimizers()
    total = torch.zeros((), device=module.device)
    for index, loss in enumerate(losses):
        last = index == len(losses) - 1
        if engine:
            engine.set_gradient_accumulation_boundary(last)
        share = loss()
        total += share.detach()
        # Strategies average over ranks. A non-finite loss must spoil the gradient, so that all ranks skip.
        scale = torch.where(share.isfinite(), module.trainer.world_size, torch.nan)
        hold = isinstance(strategy, DDPStrategy) and not engine and not last
        with strategy.block_backward_sync() if hold else nullcontext():  # type: ignore[attr-defined]
            module.manual_backward(share * scale)
    for group in optimizer.param_groups:
        group["lr"] = group.get("peak_rate", options.learning_rate) * factor
    if engine:
        before = engine.skipped_steps
        optimizer.step()
        return Outcome(total, float(engine.get_global_grad_norm() or 0), engine.skipped_steps > before)
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    norm = float(torch.nn.utils.clip_grad_norm_(weights, options.max_grad_norm or math.inf))
    if not math.isfinite(norm):
        # The step below then changes nothing, but still counts, as it does under DeepSpeed.
        optimizer.zero_grad()
    optimizer.step()
    optimizer.zero_grad()
    return Outcome(total, norm, not math.isfinite(norm))


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """By default a CPU's threads add up the gradient of an indexed tensor in any order, so no run repeats."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before or int(device.type == "cpu"))
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
