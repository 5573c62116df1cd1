"""Logging error rates and failure modes."""

from collections.abc import Sequence
from typing import Any, ClassVar

from lightning.pytorch import Trainer

from cs_lightning import metrics
from cs_lightning.callbacks.evaluation import EvaluationCallback
from cs_lightning.prediction import Prediction


class _Rates(EvaluationCallback):
    kinds: ClassVar[tuple[type[metrics.PairRates], ...]]

    def evaluated(self, trainer: Trainer, module: Any, name: str, predictions: list[Prediction]) -> None:
        # `validate` has a prefix of its own, or it would overwrite the start of the run's curves.
        prefix = {"fit": "val", "validate": "validate", "test": f"test/{name}"}[trainer.state.fn or ""]
        module.publish(self.figures(module, prefix, predictions))

    def figures(self, module: Any, prefix: str, predictions: Sequence[Prediction]) -> dict[str, float]:
        figures: dict[str, float] = {}
        for kind in self.kinds:
            metric = kind().to(module.device)
            metric.update(predictions)
            figures |= {f"{prefix}/{name}": float(rate) for name, rate in metric.compute().items()}
        return figures


class ErrorRates(_Rates):
    """Logs CER, WER, MER, PIER and SHR of each evaluation, overall and for each pair."""

    kinds = (
        metrics.CharErrorRate,
        metrics.WordErrorRate,
        metrics.MixedErrorRate,
        metrics.PointOfInterestErrorRate,
        metrics.ScriptHallucinationRate,
    )


class FailureModes(_Rates):
    """Logs translation, omission, hallucination and wrong script, for evaluations and for each pass."""

    kinds = (metrics.FailureRates,)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        for stage, groups in pl_module.rollouts.items():
            sampled = [
                Prediction.of(g.utterance, c.transcript) for g in groups if g.counted for c in g.completions
            ]
            # A batch holds too little of any one pair for a rate of its own.
            figures = self.figures(pl_module, stage, sampled)
            pl_module.publish({name: rate for name, rate in figures.items() if name.count("/") == 1})
