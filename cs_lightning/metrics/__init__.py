"""torchmetrics classes over the functions that `cs-lightning score` uses."""

from cs_lightning.metrics.error_rates import (
    CharErrorRate,
    MixedErrorRate,
    PointOfInterestErrorRate,
    WordErrorRate,
)
from cs_lightning.metrics.failure_rates import FailureRates, LoopRate, ScriptHallucinationRate
from cs_lightning.metrics.pair_rates import PairRates

__all__ = [
    "CharErrorRate",
    "FailureRates",
    "LoopRate",
    "MixedErrorRate",
    "PairRates",
    "PointOfInterestErrorRate",
    "ScriptHallucinationRate",
    "WordErrorRate",
]
