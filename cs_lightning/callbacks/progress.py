"""One progress bar for a whole run, on standard error."""

import math
import sys
from typing import cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from cs_lightning.modules import SpeechModule

_SHOWN = ("train/loss", "train/reward", "train/accuracy", "val/cer")


class Progress(ProgressBar):
    """Counts batches, or the seconds of a time budget. In a log file it writes twice a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bars: list[tqdm] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self.module = cast(SpeechModule, pl_module)

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def _open(self, name: str, total: float, initial: int = 0, unit: str = "batch") -> None:
        live = sys.stderr.isatty()
        self._bars.append(
            tqdm(
                desc=name,
                total=math.ceil(total) if math.isfinite(total) else None,
                initial=initial,
                unit=unit,
                leave=not self._bars,
                position=None if live else 0,
                dynamic_ncols=True,
                mininterval=0.2 if live else 30,
                maxinterval=30,
                disable=not self._enabled or (bool(self._bars) and not live),
            )
        )

    def on_train_start(self, *_: object) -> None:
        module = self.module
        batches, timed = module.total_updates / module.updates_per_batch, module.time_budget < math.inf
        self._open(
            "Training", module.time_budget if timed else batches, self._done, "s" if timed else "batch"
        )

    @property
    def _done(self) -> int:
        position = self.module.position
        return int(position.seconds) if self.module.time_budget < math.inf else position.batches

    def on_validation_start(self, *_: object) -> None:
        trainer = self.trainer
        batches = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        self._open("Validating", sum(batches) if isinstance(batches, list) else batches)

    def on_test_start(self, *_: object) -> None:
        self._open("Testing", sum(self.trainer.num_test_batches))

    def on_train_batch_end(self, *_: object) -> None:
        shown = {name: self.module.latest[name] for name in _SHOWN if name in self.module.latest}
        self._bars[-1].set_postfix(
            {name.removeprefix("train/"): value for name, value in shown.items()}, False
        )
        self._bars[-1].update(self._done - self._bars[-1].n)

    def on_validation_batch_end(self, *_: object, **__: object) -> None:
        self._bars[-1].update()

    def on_train_end(self, *_: object, **__: object) -> None:
        self._bars.pop().close()

    def on_exception(self, *_: object) -> None:
        while self._bars:
            self._bars.pop().close()

    on_test_batch_end = on_validation_batch_end
    on_validation_end = on_test_end = on_train_end
