"""Saving a run as it goes."""

import logging
import signal
import threading
import time

import msgspec
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback

from cs_lightning.callbacks.base import SpeechCallback
from cs_lightning.corpora.split_record import text_fingerprint
from cs_lightning.errors import UserError
from cs_lightning.rollout.options import DecodingOptions
from cs_lightning.saving import checkpoint as stored
from cs_lightning.support.distributed import gather

logger = logging.getLogger(__name__)

# A launcher passes on the Ctrl-C that its ranks have had from the terminal too.
_SAME_KEYPRESS_SECONDS = 0.5


class Checkpoints(SpeechCallback, CheckpointCallback):
    """Saves after each validation, on a timer, on SIGTERM or Ctrl-C, and at the end.

    It keeps the best and the latest. `fit` resumes from the latest, on any number of ranks.

    Args:
        every_minutes: The most training time that a crash can lose.
        monitor: The validation figure whose lowest value is best. By default CER, or MER for DPO.
    """

    def __init__(self, every_minutes: float = 30.0, monitor: str | None = None) -> None:
        self.every_minutes, self.monitor = every_minutes, monitor

    def on_fit_start(self, *_: object) -> None:
        self._saved = self.module.position.updates
        self._clock = self._signalled = time.monotonic()
        self._signal = 0
        self._base = self.module.source.fingerprint()
        self._data = text_fingerprint(getattr(self.data, "train_set", ()))
        self._decoding: DecodingOptions | None = None

    def on_train_start(self, *_: object, **__: object) -> None:
        """Take over both signals. Lightning's SIGTERM handler starts a collective, which hangs ranks."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._stop_soon)

    def _stop_soon(self, number: int, _: object) -> None:
        if number == signal.SIGINT:
            if self._signal == number and time.monotonic() - self._signalled > _SAME_KEYPRESS_SECONDS:
                raise KeyboardInterrupt
            logger.info("Saving after this batch. Press Ctrl-C again to stop without saving.")
        self._signal, self._signalled = number, time.monotonic()

    on_sanity_check_start = on_train_start

    def on_train_batch_end(self, *_: object) -> None:
        self._save_if_due(time.monotonic() - self._clock >= 60 * self.every_minutes)

    def on_validation_batch_end(self, *_: object, **__: object) -> None:
        if self.stage == "fit":
            self._save_if_due(False)

    def _save_if_due(self, overdue: bool) -> None:
        due, stop = map(max, zip(*gather((overdue, self._signal)), strict=True))
        if (due or stop) and self.trainer.global_step > self._saved:
            self._save()
        if stop:
            name = signal.Signals(stop).name
            logger.info(
                "Stopped by %s after update %d. The same command resumes.", name, self.trainer.global_step
            )
            # Lightning kills the first rank if it sees another one fail.
            raise SystemExit(128 + stop if self.trainer.is_global_zero else 0)

    def on_validation_end(self, *_: object) -> None:
        if self.stage != "fit":
            return
        scores = {
            name: value for name, value in self.module.latest.items() if name.startswith(("val/", "replay/"))
        }
        if self.monitor and self.monitor not in scores:
            raise UserError(f'Checkpoints cannot monitor "{self.monitor}"; choose from {", ".join(scores)}.')
        if self.trainer.global_step > self._saved:
            self._save(scores)
        elif self._saved and self.trainer.is_global_zero:
            latest = stored.checkpoints(self.run.root)[-1]
            state = msgspec.structs.replace(
                latest.state, scores=scores, base_share=self.module.blend.base_share
            )
            stored.write_state(latest.folder, state)
            stored.prune(self.run.root)

    def on_train_end(self, *_: object) -> None:
        if self.trainer.global_step > self._saved:
            self._save()

    def _save(self, scores: dict[str, float] | None = None) -> None:
        self._decoding = self._decoding or self.module.recorded_options()
        tuning = self.module.tuning
        state = stored.State(
            method=type(self.module).__name__,
            base=self.module.source.name,
            base_fingerprint=self._base,
            data_fingerprint=self._data,
            dtype=str(self.module.family.dtype).removeprefix("torch."),
            adapter=tuning.adapters.stored() if tuning.adapters else None,
            encoder=tuning.encoder,
            base_share=self.module.blend.base_share,
            new_tokens=tuning.new_tokens,
            auxiliary=bool(self.module.auxiliary_weights()[0]),
            decoding=self._decoding,
            position=self.module.position,
            monitor=self.monitor or self.module.monitor,
            scores=scores or {},
            split=self.split,
        )
        for sink in self.trainer.loggers:
            sink.save()
        training = self.module.training_state()
        weights, optimizer, failure = training.masters(), training.moments(), None
        padding = self.module.recognizer.padding.training
        template = padding.tensors.items() if padding else ()
        try:
            if self.trainer.is_global_zero:
                stored.write_checkpoint(
                    self.run.root, state, weights=weights, optimizer=optimizer, template=template
                )
        except UserError as error:
            failure = error
        # Each tensor is a collective: the other ranks take part, and so does this one after a failure.
        for tensors in (weights, optimizer):
            for _ in tensors:
                pass
        if failure := gather(failure)[0]:
            raise failure
        self._saved, self._clock = self.trainer.global_step, time.monotonic()
