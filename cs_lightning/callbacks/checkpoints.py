"""Saving a run as it goes, and taking it up again."""

import hashlib
import logging
import signal
import threading
import time
from pathlib import Path
from typing import Any

import msgspec
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback
from lightning.pytorch.strategies import DeepSpeedStrategy

from cs_lightning.errors import UserError
from cs_lightning.ranks import gather
from cs_lightning.saving import checkpoint as stored
from cs_lightning.saving.pretrained import require_base
from cs_lightning.saving.training_state import TrainingState, ZeroTrainingState

logger = logging.getLogger(__name__)

TERMINATED = 128 + signal.SIGTERM


class Checkpoints(CheckpointCallback):
    """Saves after each validation, on a timer, on SIGTERM and at the end. Keeps the latest and the best.

    `fit` resumes from the latest checkpoint in its folder, on any number of ranks.

    Args:
        every_minutes: The most training time that a crash can lose.
        monitor: The validation figure whose lowest value is best. By default CER, or MER for DPO.
    """

    def __init__(self, every_minutes: float = 30.0, monitor: str | None = None) -> None:
        self.every_minutes, self.monitor = every_minutes, monitor

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._run = Path(trainer.default_root_dir)
        found = stored.checkpoints(self._run) if stage == "fit" else []
        self._resumed = found[-1] if found else None
        self._saved = self._resumed.state.progress.updates if self._resumed else 0
        if len(set(gather(self._saved))) > 1:
            raise UserError(
                f"the nodes see different checkpoints in {self._run}; put it on a shared file system."
            )
        if self._resumed:
            # The same revision, or the same checkpoint of an earlier stage, even if there is a newer one now.
            pl_module.pretrained = self._resumed.state.base

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._clock, self._terminated = time.monotonic(), False
        self._base = pl_module.origin.fingerprint()
        digest = hashlib.sha256()
        for utterance in getattr(trainer.datamodule, "train_set", ()):  # type: ignore[attr-defined]
            digest.update(repr((utterance.id, utterance.reference, utterance.rejected)).encode())
        self._data = digest.hexdigest()
        if self._resumed:
            require_base(self._resumed, pl_module.origin)
            if self._data != self._resumed.state.data_fingerprint:
                raise UserError(
                    f"the training data has changed since {self._resumed.folder}; "
                    "put it back, or start another run with --trainer.default_root_dir."
                )
            _training_state(trainer, pl_module).restore(self._resumed)
            _move_loops(trainer, self._resumed.state.progress)
            pl_module.batches_done = self._resumed.state.progress.batches
            logger.info("Resuming from %s.", self._resumed.folder)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Take over SIGTERM. Lightning's handler starts a collective, which hangs ranks inside another."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

    on_sanity_check_start = on_train_start

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        epoch, position = divmod(batch_idx + 1, int(trainer.num_training_batches))
        self._progress = stored.Progress(
            trainer.global_step, pl_module.batches_done, trainer.current_epoch + epoch, position
        )
        self._save_if_due(trainer, pl_module, time.monotonic() - self._clock >= 60 * self.every_minutes)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        if trainer.state.fn == "fit":
            self._save_if_due(trainer, pl_module, False)

    def _save_if_due(self, trainer: Trainer, module: Any, overdue: bool) -> None:
        due, stop = map(any, zip(*gather((overdue, self._terminated)), strict=True))
        if (due or stop) and trainer.global_step > self._saved:
            self._save(trainer, module)
        if stop:
            logger.info("Stopped by SIGTERM after update %d. The same command resumes.", trainer.global_step)
            # Lightning kills the first rank if it sees another one fail.
            raise SystemExit(TERMINATED if trainer.is_global_zero else 0)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            return
        scores = {name: value for name, value in pl_module.latest.items() if name.startswith("val/")}
        if self.monitor and self.monitor not in scores:
            raise UserError(f'Checkpoints cannot monitor "{self.monitor}"; choose from {", ".join(scores)}.')
        if trainer.global_step > self._saved:
            self._save(trainer, pl_module, scores)
        elif self._saved and trainer.is_global_zero:
            latest = stored.checkpoints(self._run)[-1]
            stored.write_state(latest.folder, msgspec.structs.replace(latest.state, scores=scores))
            stored.prune(self._run)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.global_step > self._saved:
            self._save(trainer, pl_module)

    def _save(self, trainer: Trainer, module: Any, scores: dict[str, float] | None = None) -> None:
        state = stored.State(
            method=type(module).__name__,
            base=module.origin.name,
            base_fingerprint=self._base,
            data_fingerprint=self._data,
            dtype=str(module.family.dtype).removeprefix("torch."),
            adapter=module.tuning.adapter(),
            wording=stored.Wording(
                module.instructions.template,
                module.instructions.tagged,
                module.max_new_tokens,
                module.max_seconds,
                module.max_tokens_per_second,
                module.plugin and type(module.plugin).__name__,
            ),
            progress=self._progress,
            monitor=self.monitor or module.monitor,
            scores=scores or {},
        )
        for sink in trainer.loggers:
            sink.save()
        training = _training_state(trainer, module)
        weights, optimizer, failure = training.masters(), training.moments(), None
        try:
            if trainer.is_global_zero:
                stored.write_checkpoint(self._run, state, weights=weights, optimizer=optimizer)
        except UserError as error:
            failure = error
        # Each tensor is a collective: the other ranks take part, and so does this one after a failure.
        for tensors in (weights, optimizer):
            for _ in tensors:
                pass
        if failure := gather(failure)[0]:
            raise failure
        self._saved, self._clock = trainer.global_step, time.monotonic()


def _training_state(trainer: Trainer, module: Any) -> TrainingState:
    kind = ZeroTrainingState if isinstance(trainer.strategy, DeepSpeedStrategy) else TrainingState
    return kind(module.trainable(), trainer.optimizers[0])


def _move_loops(trainer: Trainer, progress: stored.Progress) -> None:
    """Put Lightning's counters where the run stopped, as if it had never stopped.

    Its own restart logic can skip an epoch or replay batches, depending on where a checkpoint was taken.
    """
    loop = trainer.fit_loop.epoch_loop
    trainer.fit_loop.epoch_progress.total.increment_by(progress.epoch)
    trainer.fit_loop.epoch_progress.current.increment_by(progress.epoch)
    loop.manual_optimization.optim_step_progress.total.increment_by(progress.updates)
    loop.batch_progress.total.increment_by(progress.batches)
    loop.batch_progress.current.increment_by(progress.position)
    # Each epoch starts by zeroing its position. The first one must not.
    loop.batch_progress.reset_on_run = lambda: delattr(loop.batch_progress, "reset_on_run")  # type: ignore[method-assign]
