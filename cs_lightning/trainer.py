"""Lightning's Trainer, with the callbacks and loggers that make a run's folder."""

from pathlib import Path
from typing import Any

import lightning.pytorch as lightning
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

import cs_lightning.strategy  # noqa: F401  # Registers the name "zero2".
from cs_lightning import callbacks as built_in
from cs_lightning.errors import UserError

_WATCHERS = (
    built_in.StartChecks,
    built_in.ErrorRates,
    built_in.FailureModes,
    built_in.Predictions,
    built_in.CollapseGuard,
    built_in.Report,
    built_in.Summary,
)


class Trainer(lightning.Trainer):
    """Adds each built-in callback that `callbacks` lacks, and logs to CSV and TensorBoard under `logs/`.

    Args:
        default_root_dir: The run's folder. The command line names it after the configs by default.
        max_epochs: Passes over the training data.
        num_sanity_val_steps: Batches to validate before training: all of them, for the "before" figures.
    """

    def __init__(
        self,
        default_root_dir: str | None = None,
        max_epochs: int | None = None,
        num_sanity_val_steps: int = -1,
        **kwargs: Any,
    ) -> None:
        root = default_root_dir or "runs/run"
        for name, instead in (
            ("accumulate_grad_batches", "data.batch_size"),
            ("gradient_clip_val", "model.max_grad_norm"),
        ):
            if kwargs.pop(name, None) not in (None, 1):
                raise UserError(f"trainer.{name} is not used; set {instead} instead.")
        given = kwargs.get("callbacks") or []
        callbacks = list(given) if isinstance(given, list) else [given]
        wanted: list[type[lightning.Callback]] = list(_WATCHERS)
        if kwargs.get("enable_checkpointing") is not False and not kwargs.get("fast_dev_run"):
            wanted.append(built_in.Checkpoints)
        if kwargs.get("enable_progress_bar") is not False and not any(
            isinstance(c, ProgressBar) for c in callbacks
        ):
            # First, so that its bar is closed before anything else prints.
            callbacks.insert(0, built_in.Progress())
        callbacks += [kind() for kind in wanted if not any(isinstance(c, kind) for c in callbacks)]
        if kwargs.get("logger") in (None, True):
            kwargs["logger"] = _loggers(Path(root))
        if max_epochs is None and kwargs.get("max_steps", -1) == -1 and not kwargs.get("max_time"):
            max_epochs = 1
        kwargs |= {
            "callbacks": callbacks,
            "enable_model_summary": bool(kwargs.get("enable_model_summary")),
            "log_every_n_steps": 1,
            "use_distributed_sampler": False,
        }
        super().__init__(
            default_root_dir=root, max_epochs=max_epochs, num_sanity_val_steps=num_sanity_val_steps, **kwargs
        )


def _loggers(root: Path) -> list[Logger]:
    version = 0
    while (root / "logs" / f"version_{version}").exists():
        version += 1
    return [
        CSVLogger(root, "logs", version, flush_logs_every_n_steps=1),
        TensorBoardLogger(root, "logs", version, default_hp_metric=False),
    ]
