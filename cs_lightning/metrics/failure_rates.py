"""Shares of utterances that show a failure mode."""

from cs_lightning.metrics.pair_rates import PairRates
from cs_lightning.prediction import Prediction
from cs_lightning.text.failures import MODES, failure_modes, has_loop
from cs_lightning.text.pairs import foreign_letters


class ScriptHallucinationRate(PairRates):
    """SHR: the share of hypotheses with a letter from neither language's script."""

    names = ("shr",)

    def count(self, prediction: Prediction) -> tuple[int, int]:
        return int(bool(foreign_letters(prediction.hypothesis, prediction.pair))), 1


class FailureRates(PairRates):
    """Translation, omission, hallucination and wrong script, each over the utterances that can show it."""

    names = MODES

    def count(self, prediction: Prediction) -> list[int]:
        p = prediction
        failures = failure_modes(p.reference, p.hypothesis, p.pair, p.embedded, p.looped)
        flags = [getattr(failures, mode) for mode in MODES]
        return [count for flag in flags for count in ((0, 0) if flag is None else (int(flag), 1))]


class LoopRate(PairRates):
    """The share of utterances whose first output loops, whether or not it was decoded again."""

    names = ("loop",)

    def count(self, prediction: Prediction) -> tuple[int, int]:
        p = prediction
        return int(p.looped or (has_loop(p.hypothesis) and not has_loop(p.reference))), 1
