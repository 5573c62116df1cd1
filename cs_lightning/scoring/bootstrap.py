"""Percentile bootstrap of ratios of sums, over speakers where they are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cs_lightning.prediction import Prediction

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

RESAMPLES = 2000
# More clusters than this are pooled at random into this many, which keeps the variance and bounds the cost.
MAX_CLUSTERS = 2000
# With fewer speakers their bootstrap can come out too narrow, so that of utterances is a floor.
ENOUGH_SPEAKERS = 10


class Estimate(NamedTuple):
    """Rates, (rates,), and their resampled values, (schemes, RESAMPLES, rates). NaN stands for null.

    Scheme 0 resamples speakers where it can. Scheme 1 resamples utterances where speakers are few,
    and otherwise repeats scheme 0.
    """

    values: Floats
    resampled: Floats


def speaker_numbers(predictions: Sequence[Prediction]) -> Integers:
    """A number for each utterance's speaker, or -1. Corpora reuse names across pairs, so pairs stay apart."""
    numbers: dict[object, int] = {}
    return np.array(
        [
            -1 if p.speaker is None else numbers.setdefault((p.pair, p.speaker), len(numbers))
            for p in predictions
        ]
    )


def speaker_count(speakers: Integers) -> int:
    """How many known speakers there are."""
    return len(np.unique(speakers[speakers >= 0]))


def ratios(sums: Floats) -> Floats:
    """Divide (..., 2) sums; NaN where the denominator is zero."""
    part, whole = sums[..., 0], sums[..., 1]
    return np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0)


def _resample(terms: Floats, clusters: Integers, seed: int) -> Floats:
    generator = np.random.default_rng(seed)
    size = int(clusters.max()) + 1
    if size == 1:
        return np.full((RESAMPLES, len(terms)), np.nan)  # One utterance says nothing about spread.
    if size > MAX_CLUSTERS:
        clusters, size = (generator.permutation(size) % MAX_CLUSTERS)[clusters], MAX_CLUSTERS
    sums = np.array([np.bincount(clusters, row, size) for row in terms.reshape(-1, len(clusters))])
    weights = np.empty((RESAMPLES, size))
    for weight, draws in zip(
        weights, generator.integers(size, size=weights.shape, dtype=np.uint16), strict=True
    ):
        weight[:] = np.bincount(draws, minlength=size)
    return ratios((weights @ sums.T).reshape(RESAMPLES, -1, 2))


def estimate(terms: Floats, speakers: Integers, seed: int = 0) -> Estimate:
    """Bootstrap (rates, 2, utterances) terms. All rates share the draws, so their differences are paired."""
    utterances, known = np.arange(len(speakers)), speaker_count(speakers)
    schemes = []
    if known > 1:
        # An utterance whose speaker is unknown is a cluster of its own.
        clusters = np.unique(np.where(speakers < 0, -1 - utterances, speakers), return_inverse=True)[1]
        schemes.append(_resample(terms, clusters, seed))
    if known < ENOUGH_SPEAKERS:
        schemes.append(_resample(terms, utterances, seed))
    return Estimate(ratios(terms.sum(axis=-1)), np.array([schemes[0], schemes[-1]]))


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """The unweighted mean of estimates, leaving out the null ones."""

    def mean(stacked: Floats) -> Floats:
        return ratios(np.stack([np.nansum(stacked, axis=0), np.isfinite(stacked).sum(axis=0)], axis=-1))

    values, draws = np.array([e.values for e in estimates]), np.array([e.resampled for e in estimates])
    # An estimate stays in every resampled mean, at its own value where its draw is null.
    filled = np.where(np.isnan(draws), values[:, None, None], draws)
    return Estimate(mean(values), np.where(np.isnan(draws).all(axis=0), np.nan, mean(filled)))


def defined(resampled: Floats) -> list[Floats]:
    """One rate's (schemes, RESAMPLES) draws, without those in which it is null."""
    return [kept for scheme in resampled if len(kept := scheme[np.isfinite(scheme)])]


def interval(resampled: Floats) -> list[float] | None:
    """The 95% interval of one rate's (schemes, RESAMPLES) draws, wide enough for every scheme."""
    bounds = np.array([np.quantile(scheme, [0.025, 0.975]) for scheme in defined(resampled)])
    return [float(bounds[:, 0].min()), float(bounds[:, 1].max())] if len(bounds) else None


def number(value: float) -> float | None:
    """A rate as JSON holds it."""
    return None if np.isnan(value) else float(value)
