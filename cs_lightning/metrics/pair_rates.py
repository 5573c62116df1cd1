"""The base of metrics that are ratios of integer counts, kept for each language pair."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from cs_lightning.prediction import Prediction
from cs_lightning.scoring.counts import with_automatic_marks


def _sum_by_pair(rows: Iterable[Sequence[int]]) -> dict[int, list[int]]:
    groups: dict[int, list[Sequence[int]]] = {}
    for row in rows:
        groups.setdefault(row[0], []).append(row[1:])
    return {key: [sum(column) for column in zip(*group, strict=True)] for key, group in groups.items()}


def _gather_rows(rows: Tensor, group: Any = None) -> list[Tensor]:
    """Every rank's rows as one tensor: torchmetrics would stack them, which needs equal sizes."""
    return [torch.cat(gather_all_tensors(rows, group))]


class PairRates(Metric):
    """Pooled rates, overall and for each pair: `{"cer": ..., "cer/cmn-eng": ...}`.

    A subclass sets `names` and implements `count`. A rate whose denominator is zero is left out.
    Counts are int64, so results are exact at any precision and world size. As in `score`, a pair of
    one script that has no marks in any utterance gets automatic ones.
    """

    names: ClassVar[tuple[str, ...]]
    is_differentiable = False
    higher_is_better = False
    full_state_update = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dist_sync_fn": _gather_rows} | kwargs)
        # `MetricCollection` merges metrics whose states have the same name and happen to be equal.
        self._state = f"{type(self).__name__}_counts"
        # A row is a pair's name packed into an integer, how many utterances had marks, its counts, and
        # its counts with automatic marks. Ranks concatenate their rows, so they need not see the same pairs.
        # The first row is blank: a collective needs something to send.
        blank = torch.zeros(1, 2 + 4 * len(self.names), dtype=torch.int64)
        self.add_state(self._state, blank, dist_reduce_fx="cat")

    @abstractmethod
    def count(self, prediction: Prediction) -> Sequence[int]:
        """A numerator and a denominator for each of `names`, in one flat sequence."""

    def update(self, predictions: Sequence[Prediction]) -> None:
        rows = []
        for p in predictions:
            marked, counts = p.embedded is not None, self.count(p)
            guessed = counts if (automatic := with_automatic_marks(p)) is p else self.count(automatic)
            rows.append((int.from_bytes(str(p.pair).encode()), marked, *counts, *guessed))
        state = getattr(self, self._state)
        totals = _sum_by_pair([*state.tolist(), *rows])
        setattr(self, self._state, state.new_tensor([[key, *counts] for key, counts in totals.items()]))

    def compute(self) -> dict[str, Tensor]:
        both = _sum_by_pair(getattr(self, self._state).flatten(end_dim=-2).tolist())
        size = 2 * len(self.names)
        totals = {key: counts[:size] if marked else counts[size:] for key, (marked, *counts) in both.items()}
        blocks = {"": [sum(column) for column in zip(*totals.values(), strict=True)]}
        blocks |= {"/" + key.to_bytes(8).lstrip(b"\0").decode(): totals[key] for key in sorted(totals) if key}
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        return {
            name + suffix: torch.tensor(part / whole, dtype=dtype, device=self.device)
            for suffix, counts in blocks.items()
            for name, part, whole in zip(self.names, counts[::2], counts[1::2], strict=True)
            if whole
        }
