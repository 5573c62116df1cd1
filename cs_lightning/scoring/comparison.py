"""Systems against a baseline: mean and deviation over seeds, and a paired bootstrap over the test set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cs_lightning.errors import UserError
from cs_lightning.formats.prediction_columns import require_ids
from cs_lightning.prediction import Prediction
from cs_lightning.scoring import bootstrap
from cs_lightning.scoring.bootstrap import Estimate, Floats
from cs_lightning.scoring.counts import Counts, count, folded, in_order, rate_terms, with_marks
from cs_lightning.scoring.scores import Block, automatically_marked, failed, rows_by_pair, signature
from cs_lightning.text.normalize import mixed_units


class System(NamedTuple):
    """A name, and for each seed its predictions, under the name of their file."""

    name: str
    runs: dict[str, list[Prediction]]


def _require_same_test_set(first: str, ours: list[Prediction], other: str, theirs: list[Prediction]) -> None:
    our_ids, their_ids = (dict.fromkeys(p.id for p in run) for run in (ours, theirs))
    require_ids(our_ids, first, their_ids, other)
    require_ids(their_ids, other, our_ids, first)
    for a, b in zip(ours, theirs, strict=True):
        if a.pair != b.pair or (
            a.reference != b.reference
            and mixed_units(a.reference, a.pair) != mixed_units(b.reference, a.pair)
        ):
            what = "pair" if a.pair != b.pair else "reference"
            raise UserError(
                f'{other}: id "{b.id}" has another {what} than in {first}; '
                "score both against one file with --references."
            )


def _matched(systems: Sequence[System]) -> list[list[list[Prediction]]]:
    """Each system's runs in one order, all with the speakers and marks that any file knows."""
    files = [(name, in_order(run)) for system in systems for name, run in system.runs.items()]
    for name, run in files[1:]:
        _require_same_test_set(*files[0], name, run)
    shared = []
    for versions in zip(*(run for _, run in files), strict=True):
        marked = next((p for p in versions if p.embedded is not None), versions[0])
        speaker = next((p.speaker for p in versions if p.speaker is not None), None)
        shared.append(marked._replace(speaker=speaker))
    shared = with_marks(shared)
    runs = (
        [s._replace(hypothesis=p.hypothesis, looped=p.looped) for s, p in zip(shared, run, strict=True)]
        for _, run in files
    )
    return [[next(runs) for _ in system.runs] for system in systems]


def compare(systems: Sequence[System], metric: str = "cer", folding: bool = False, top: int = 10) -> Block:
    """What `cs-lightning compare --json` prints. The first system is the baseline.

    Args:
        systems: All on the same utterances.
        metric: The rate that ranks the `top` utterances that improved and worsened most.
        folding: As for `score`.
    """
    matched = _matched(systems)
    runs = [run for system in matched for run in system]
    named = [rate_terms(count(map(folded, run) if folding else run)) for run in runs]
    rates = list(named[0])
    terms = np.array([list(run.values()) for run in named])  # (runs, rates, 2, utterances)
    speakers, pairs = bootstrap.speaker_numbers(runs[0]), rows_by_pair(runs[0])
    flat = terms.reshape(-1, *terms.shape[2:])
    per_pair = {
        str(pair): bootstrap.estimate(flat[..., rows], speakers[rows], seed)
        for seed, (pair, rows) in enumerate(pairs.items())
    }
    pair_mean = bootstrap.mean_of(list(per_pair.values()))
    pooled = pair_mean if len(pairs) == 1 else bootstrap.estimate(flat, speakers)
    ends = np.cumsum([len(system) for system in matched])
    seeds = [slice(end - len(system), end) for end, system in zip(ends, matched, strict=True)]
    blocks = []
    for system, own in zip(systems, seeds, strict=True):
        baseline = None if own is seeds[0] else seeds[0]
        block = {
            "name": system.name,
            "files": list(system.runs),
            "overall": _figures(pooled, rates, own, baseline),
            "pairs": {pair: _figures(e, rates, own, baseline) for pair, e in per_pair.items()},
            "pair_mean": _figures(pair_mean, rates, own, baseline),
            "failed": [row | {"file": file} for file, run in system.runs.items() for row in failed(run)],
        }
        if baseline:
            errors = terms[:, rates.index(metric.removesuffix("_mean")), 0]
            block |= _changes(runs[0], runs[own.start], errors[baseline].mean(0), errors[own].mean(0), top)
        blocks.append(block)
    return {
        "metric": metric,
        "utterances": len(speakers),
        "speakers": bootstrap.speaker_count(speakers),
        "systems": blocks,
        "normalization": signature(folding),
        "automatic_marks": automatically_marked(runs[0]),
    }


def differences(predictions: Sequence[Prediction], before: Counts, after: Counts) -> Block:
    """The overall paired comparison of two systems that are already counted on the same utterances."""
    old, new = rate_terms(before), rate_terms(after)
    pooled = bootstrap.estimate(
        np.array([*old.values(), *new.values()]), bootstrap.speaker_numbers(predictions)
    )
    return _figures(pooled, list(old), slice(1, 2), slice(0, 1))


def _figures(estimate: Estimate, rates: list[str], own: slice, baseline: slice | None) -> Block:
    values = estimate.values.reshape(-1, len(rates))  # (runs, rates)
    draws = estimate.resampled.reshape(*estimate.resampled.shape[:2], *values.shape)
    figures = {}
    for index, rate in enumerate(rates):
        seeds, resampled = values[own, index], draws[..., own, index].mean(axis=-1)
        figures[rate] = {
            "mean": bootstrap.number(seeds.mean()),
            "deviation": bootstrap.number(seeds.std(ddof=1)) if len(seeds) > 1 else None,
            "interval": bootstrap.interval(resampled),
        }
        if baseline:
            changes = resampled - draws[..., baseline, index].mean(axis=-1)
            figures[rate] |= {
                "difference": bootstrap.number(seeds.mean() - values[baseline, index].mean()),
                "difference_interval": bootstrap.interval(changes),
                "p_value": _p_value(changes),
            }
    return figures


def _p_value(changes: Floats) -> float | None:
    """Two-sided: twice the share of resamples on the rarer side of zero, and never zero itself."""
    tails = [
        (min((draws <= 1e-12).sum(), (draws >= -1e-12).sum()) + 1) / (len(draws) + 1)
        for draws in bootstrap.defined(changes)
    ]
    return min(1.0, 2 * float(max(tails))) if tails else None


def _changes(old: list[Prediction], new: list[Prediction], before: Floats, after: Floats, top: int) -> Block:
    def most(gain: Floats) -> list[Block]:
        return [
            {
                "id": new[row].id,
                "pair": str(new[row].pair),
                "errors_before": float(before[row]),
                "errors_after": float(after[row]),
                "reference": new[row].reference,
                "before": old[row].hypothesis,
                "after": new[row].hypothesis,
            }
            for row in np.argsort(-gain, kind="stable")[:top].tolist()
            if gain[row] > 0
        ]

    return {
        "improved": int((after < before).sum()),
        "worsened": int((after > before).sum()),
        "most_improved": most(before - after),
        "most_worsened": most(after - before),
    }
