"""All the figures of one system: overall, per pair and per language."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cs_lightning.errors import UserError
from cs_lightning.prediction import Prediction
from cs_lightning.scoring import bootstrap
from cs_lightning.scoring.bootstrap import Estimate, Integers
from cs_lightning.scoring.counts import (
    EDITS,
    ERROR_RATES,
    Counts,
    count,
    folded,
    in_order,
    language_terms,
    rate_terms,
    with_marks,
)
from cs_lightning.text.edits import character_errors
from cs_lightning.text.folding import FOLDED_SIGNATURE, may_fold
from cs_lightning.text.normalize import SIGNATURE
from cs_lightning.text.pairs import Pair

Block = dict[str, Any]


def signature(folding: bool) -> str:
    """Names the normalisation. Scores with different signatures are not comparable."""
    return f"{SIGNATURE}|{FOLDED_SIGNATURE if folding else 'fold:none'}"


def score(predictions: Iterable[Prediction], folding: bool = False) -> Block:
    """What `cs-lightning score --json` prints; docs/metrics.md lists the keys.

    Args:
        predictions: With bare transcripts as hypotheses, as `read_predictions` gives them.
        folding: Fold traditional Chinese and variants of Arabic script on both sides first.
    """
    ordered = with_marks(in_order(map(folded, predictions) if folding else predictions))
    return summarise(ordered, count(ordered), folding)


def automatically_marked(predictions: Iterable[Prediction]) -> list[str]:
    return sorted(map(str, {p.pair for p in predictions if p.automatic_marks}))


def rows_by_pair(predictions: Sequence[Prediction]) -> dict[Pair, Integers]:
    """The positions of each pair's utterances."""
    rows: dict[Pair, list[int]] = {}
    for index, prediction in enumerate(predictions):
        rows.setdefault(prediction.pair, []).append(index)
    return {pair: np.array(rows[pair]) for pair in sorted(rows)}


def summarise(predictions: Sequence[Prediction], counts: Counts, folding: bool = False) -> Block:
    """`score` for predictions that are already in order, folded if wanted, and counted."""
    if not predictions:
        raise UserError("no predictions to score.")
    speakers, pairs = bootstrap.speaker_numbers(predictions), rows_by_pair(predictions)
    named = rate_terms(counts)
    terms = np.array(list(named.values()))

    def block(rows: Integers, estimate: Estimate) -> Block:
        return {"utterances": len(rows)} | _figures(named, estimate) | _details(counts, rows, speakers)

    # Pairs get their own seeds: the mean over pairs needs independent draws.
    estimates = [
        bootstrap.estimate(terms[..., rows], speakers[rows], seed) for seed, rows in enumerate(pairs.values())
    ]
    pooled = estimates[0] if len(pairs) == 1 else bootstrap.estimate(terms, speakers)
    return {
        "overall": block(np.arange(len(predictions)), pooled),
        "pairs": {str(pair): block(pairs[pair], e) for pair, e in zip(pairs, estimates, strict=True)},
        "pair_mean": _figures(named, bootstrap.mean_of(estimates)),
        "languages": _languages(counts, pairs, speakers),
        "normalization": signature(folding),
        "automatic_marks": automatically_marked(predictions),
        "cer_if_folded": None if folding else _cer_if_folded(predictions, counts, pairs),
        "failed": failed(predictions),
    }


def failed(predictions: Iterable[Prediction]) -> list[Block]:
    """The id and error of each row that the system could not transcribe."""
    return [{"id": p.id, "error": p.error} for p in predictions if p.error]


def _figures(names: Iterable[str], estimate: Estimate) -> Block:
    places = list(enumerate(names))
    values = {name: bootstrap.number(estimate.values[index]) for index, name in places}
    if "shr" in values:
        values["wrong_script"] = values["shr"]
    return values | {
        "intervals": {name: bootstrap.interval(estimate.resampled[..., i]) for i, name in places}
    }


def _details(counts: Counts, rows: Integers, speakers: Integers) -> Block:
    totals = {name: int(column[rows].sum()) for name, column in counts.items()}
    known = bootstrap.speaker_count(speakers[rows])
    return {
        "speakers": known,
        "resampled": "speakers" if known > 1 else "utterances",
        "labelled": totals["labelled"],
        "edits": {
            rate: {part: totals[f"{rate}_{part}"] for part in (*EDITS, "errors", "length")}
            for rate in ERROR_RATES
        },
        "lost": {role: totals[f"{role}_lost"] if totals["labelled"] else None for role in Pair._fields},
    }


def _languages(counts: Counts, pairs: dict[Pair, Integers], speakers: Integers) -> dict[str, Block]:
    named = {role: language_terms(counts, role) for role in Pair._fields}
    terms = {role: np.array(list(rates.values())) for role, rates in named.items()}
    blocks = {}
    for code in sorted({code for pair in pairs for code in pair}):
        parts = [(Pair._fields[pair.index(code)], rows) for pair, rows in pairs.items() if code in pair]
        own = np.concatenate([terms[role][..., rows] for role, rows in parts], axis=-1)
        estimate = bootstrap.estimate(own, np.concatenate([speakers[rows] for _, rows in parts]))
        errors, length = (int(total) for total in own[0].sum(axis=-1))
        blocks[code] = {"errors": errors, "length": length} | _figures(named["matrix"], estimate)
    return blocks


def _cer_if_folded(
    predictions: Sequence[Prediction], counts: Counts, pairs: dict[Pair, Integers]
) -> float | None:
    """The overall CER after folding, or None where it would be the same."""
    errors, length = counts["cer_errors"].copy(), counts["cer_length"].copy()
    for pair, rows in pairs.items():
        texts = [predictions[row].reference + predictions[row].hypothesis for row in rows.tolist()]
        for row in rows[_foldable(texts, pair)].tolist():
            p = folded(predictions[row])
            errors[row], length[row] = character_errors(p.reference, p.hypothesis, pair)
    same = errors.sum() * counts["cer_length"].sum() == counts["cer_errors"].sum() * length.sum()
    return None if same or not length.any() else float(errors.sum() / length.sum())


def _foldable(texts: list[str], pair: Pair) -> Integers:
    """The positions of the texts that folding changes. Each distinct character is folded only once."""
    code_points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    changes = np.zeros(0x110000, bool)
    changes[code_points] = True
    for code_point in np.flatnonzero(changes).tolist():
        changes[code_point] = may_fold(chr(code_point), pair)
    ends = np.cumsum([len(text) for text in texts])
    return np.unique(np.searchsorted(ends, np.flatnonzero(changes[code_points]), side="right"))
