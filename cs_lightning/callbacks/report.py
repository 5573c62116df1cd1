"""The callback that writes a run's HTML report."""

import logging
from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer

from cs_lightning.errors import UserError
from cs_lightning.report.page import write_run_report

log = logging.getLogger(__name__)


class Report(Callback):
    """Writes `report.html` in the run's folder after `fit` and `test`, from its predictions and CSV logs.

    Args:
        fold: Fold traditional Chinese and Arabic vowel marks before scoring.
    """

    def __init__(self, fold: bool = False) -> None:
        self.fold = fold

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write(trainer)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write(trainer)

    def _write(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            return
        for logger in trainer.loggers:
            logger.save()  # Lightning flushes the last rows only after these hooks.
        try:
            log.info("Report: %s", write_run_report(Path(trainer.default_root_dir), folding=self.fold))
        except (UserError, OSError) as error:
            log.warning("No report was written: %s", error)  # The run itself has succeeded.
