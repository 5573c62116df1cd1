"""The base of callbacks that watch validation and testing alike."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from cs_lightning.prediction import Prediction
from cs_lightning.utterance import Batch


class EvaluationCallback(Callback):
    """Collects this rank's predictions by set, and hands each set to `evaluated`, on every rank."""

    def __init__(self) -> None:
        self._sets: dict[str, list[Prediction]] = {}

    def evaluated(self, trainer: Trainer, module: Any, name: str, predictions: list[Prediction]) -> None:
        raise NotImplementedError

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: Any,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._sets.setdefault(batch.name, []).extend(outputs)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        sets, self._sets = self._sets, {}
        for name, predictions in sets.items():
            self.evaluated(trainer, pl_module, name, predictions)

    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
