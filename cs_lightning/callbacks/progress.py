"""One progress bar for a whole run, on standard error."""

import math
import sys
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

_SHOWN = ("train/loss", "train/reward", "train/accuracy", "val/cer")


class Progress(ProgressBar):
    """Counts training batches, and utterances while decoding. In a log file it writes twice a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bars: list[tqdm] = []

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def _open(self, name: str, total: float, initial: int = 0) -> None:
        live = sys.stderr.isatty()
        self._bars.append(
            tqdm(
                desc=name,
                total=math.ceil(total) if math.isfinite(total) else None,
                initial=initial,
                unit="batch",
                leave=not self._bars,
                position=None if live else 0,
                dynamic_ncols=True,
                mininterval=0.2 if live else 30,
                maxinterval=30,
                disable=not self._enabled or (bool(self._bars) and not live),
            )
        )

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._open("Training", pl_module.total_updates / pl_module.updates_per_batch, pl_module.batches_done)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        batches = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        self._open("Validating", sum(batches) if isinstance(batches, list) else batches)

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._open("Testing", sum(trainer.num_test_batches))

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        shown = {name: pl_module.latest[name] for name in _SHOWN if name in pl_module.latest}
        self._bars[-1].set_postfix(
            {name.removeprefix("train/"): value for name, value in shown.items()}, False
        )
        self._bars[-1].update()

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._bars[-1].update()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._bars.pop().close()

    def on_exception(self, *_: Any) -> None:
        while self._bars:
            self._bars.pop().close()

    on_test_batch_end = on_validation_batch_end
    on_validation_end = on_test_end = on_train_end
