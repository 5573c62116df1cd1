"""Logging error rates and failure modes."""

from collections.abc import Sequence
from typing import ClassVar

from cs_lightning import metrics
from cs_lightning.callbacks.base import SpeechCallback
from cs_lightning.prediction import Prediction
from cs_lightning.utterance import REPLAY


class _Rates(SpeechCallback):
    kinds: ClassVar[tuple[type[metrics.PairRates], ...]]

    def evaluated(self, name: str, predictions: list[Prediction]) -> None:
        # `validate` has a prefix of its own, or it would overwrite the start of the run's curves.
        in_fit = REPLAY if name == REPLAY else "val"
        prefix = {"fit": in_fit, "validate": "validate", "test": f"test/{name}"}[self.stage]
        self.module.log_metrics(self.figures(prefix, predictions))

    def figures(self, prefix: str, predictions: Sequence[Prediction]) -> dict[str, float]:
        figures: dict[str, float] = {}
        for kind in self.kinds:
            metric = kind().to(self.module.device)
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
    """Logs translation, omission, hallucination, wrong script and loops, of evaluations and passes."""

    kinds = (metrics.FailureRates, metrics.LoopRate)

    def on_train_batch_end(self, *_: object) -> None:
        for prefix, groups in self.module.rollouts.items():
            sampled = [
                Prediction.of(g.utterance, c.transcript) for g in groups if g.counted for c in g.completions
            ]
            # A batch holds too little of any one pair for a rate of its own.
            figures = self.figures(prefix, sampled)
            self.module.log_metrics({name: rate for name, rate in figures.items() if name.count("/") == 1})
