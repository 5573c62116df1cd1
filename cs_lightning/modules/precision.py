"""Which type each weight has, given the Trainer's precision and strategy."""

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DeepSpeedStrategy

from cs_lightning.errors import UserError
from cs_lightning.families import Family


def compute_dtype(trainer: Trainer) -> torch.dtype:
    if trainer.precision not in ("32-true", "bf16-mixed"):
        raise UserError(
            f"precision {trainer.precision} is not supported; use bf16-mixed or 32. "
            "Without float32 master weights, most updates at these learning rates round to nothing."
        )
    return torch.float32 if trainer.precision == "32-true" else torch.bfloat16


def keep_masters(family: Family, trainer: Trainer) -> None:
    """Give what trains float32 weights. DeepSpeed keeps its own, and runs the model in one type."""
    dtype = compute_dtype(trainer)
    sharded = isinstance(trainer.strategy, DeepSpeedStrategy)
    for weight in family.parameters():
        if weight.requires_grad:
            weight.data = weight.data.to(dtype if sharded else torch.float32)
    if dtype != torch.float32 and not sharded:
        family.autocast_dtype = dtype
