"""Which utterances each rank gets at each step, and the loader that reads their audio."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from cs_lightning.audio.io import load_audio
from cs_lightning.datamodules.replay import ReplayOrder
from cs_lightning.errors import UserError
from cs_lightning.utterance import SAMPLE_RATE, Batch, Utterance


class RankBatch(NamedTuple):
    """A `Batch` before its audio is read."""

    utterances: list[Utterance]
    total: int
    filler: bool
    replay: "RankBatch | None" = None


class DistributedBatchSampler:
    """Cuts an order of utterances into steps of `size`, and yields one rank's share of each."""

    def __init__(self, utterances: Sequence[Utterance], size: int, rank: int, world_size: int) -> None:
        self._utterances, self._size, self._rank, self._world_size = utterances, size, rank, world_size

    def __len__(self) -> int:
        return -(-len(self._utterances) // self._size)

    def _batches(self, order: np.ndarray, first_step: int = 0) -> Iterator[RankBatch]:
        for start in range(first_step * self._size, len(order), self._size):
            yield self._share(order[start : start + self._size].tolist(), self._utterances)

    def _share(self, step: Sequence[int], utterances: Sequence[Utterance]) -> RankBatch:
        ours = step[self._rank :: self._world_size]
        return RankBatch([utterances[index] for index in ours or step[-1:]], len(step), not ours)


class TrainingBatchSampler(DistributedBatchSampler):
    """The rest of the epoch that `batches_done()` falls in. The order depends on seed and epoch alone.

    Each epoch draws `repeated_share` of the utterances at the places `repeatable` a second time.
    """

    def __init__(
        self,
        *steps: Any,
        seed: int,
        batches_done: Callable[[], int],
        replay: ReplayOrder | None = None,
        repeatable: Sequence[int] = (),
        repeated_share: float = 0.0,
    ) -> None:
        super().__init__(*steps)
        self._seed, self._batches_done, self._replay = seed, batches_done, replay
        self._repeatable, self._repeats = np.array(repeatable, int), round(repeated_share * len(repeatable))

    def __len__(self) -> int:
        return -(-(len(self._utterances) + self._repeats) // self._size)

    def __iter__(self) -> Iterator[RankBatch]:
        epoch, position = divmod(self._batches_done(), len(self))
        # NumPy keeps RandomState's stream the same in every release, and does not promise that of Generator.
        random = np.random.RandomState([self._seed % 2**32, epoch])
        repeated = random.permutation(self._repeatable)[: self._repeats]
        order = random.permutation(np.concatenate([np.arange(len(self._utterances)), repeated]))
        batches = self._batches(order, position)
        return map(self._with_replay, batches, count(epoch * len(self) + position))

    def _with_replay(self, batch: RankBatch, number: int) -> RankBatch:
        replayed = self._replay(number) if self._replay else []
        return batch._replace(replay=self._share(range(len(replayed)), replayed)) if replayed else batch


class EvaluationBatchSampler(DistributedBatchSampler):
    """Longest first: a batch then holds little padding, and a lack of memory shows at once."""

    def __iter__(self) -> Iterator[RankBatch]:
        return self._batches(np.argsort([-(u.seconds or 0.0) for u in self._utterances], kind="stable"))


class _Reader(Dataset[Batch | UserError]):
    def __init__(self, name: str, max_seconds: float) -> None:
        self._name, self._max_seconds = name, max_seconds

    def __getitem__(self, share: RankBatch) -> Batch | UserError:
        # Returned, not raised: torch would put a worker's traceback into the message.
        try:
            waveforms = [load_audio(utterance.audio) for utterance in share.utterances]
        except UserError as error:
            return error
        for utterance, waveform in zip(share.utterances, waveforms, strict=True):
            if (seconds := len(waveform) / SAMPLE_RATE) > self._max_seconds + 0.001:
                return UserError(
                    f"{utterance.audio[0].path}: lasts {seconds:.2f} s, more than its header says and the "
                    "model accepts; encode it again or remove its row."
                )
        if isinstance(replay := self[share.replay] if share.replay else None, UserError):
            return replay
        return Batch(share.utterances, waveforms, share.total, share.filler, self._name, replay)


def _leave_process_group(worker: int) -> None:
    """Ctrl-C goes to the whole group, and would end the workers before the run has saved."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()


def _unchanged(batch: Any) -> Any:
    return batch


class BatchLoader(DataLoader[Any]):
    """Yields a `Batch` for each step. It leaves torch's global random state alone."""

    def __init__(
        self,
        steps: TrainingBatchSampler | EvaluationBatchSampler,
        name: str,
        num_workers: int,
        max_seconds: float = np.inf,
    ) -> None:
        super().__init__(
            _Reader(name, max_seconds),
            batch_size=None,
            sampler=steps,
            num_workers=num_workers,
            collate_fn=_unchanged,
            worker_init_fn=_leave_process_group,
            generator=torch.Generator(),
        )

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        # As a generator this starts at the first batch, by when Lightning has restored a run's position.
        for batch in super().__iter__():
            if isinstance(batch, UserError):
                raise batch
            yield batch
