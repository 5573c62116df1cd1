"""A side's job and its stopwatch. It needs only torch and numpy, since the peer has its own environment."""

import functools
import json
import os
import resource
import time
import wave
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

JOB: dict[str, Any] = json.loads(Path(os.environ["BENCHMARK_JOB"]).read_text())
RATE, KL_WEIGHT, DPO_BETA = 1e-6, 0.04, 0.1


def read_wav(path: str) -> Any:
    with wave.open(path) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768


def now() -> float:
    if JOB["device"] == "cuda":
        torch.cuda.synchronize()
    return time.time()


class Stopwatch:
    """Laps follow each other with no gap, so loading data and logging count too."""

    def __init__(self) -> None:
        self.marks: list[float] = []
        self.phases: dict[str, float] = defaultdict(float)

    def lap(self) -> None:
        """Call it once to start, then after each unit of work."""
        self.marks.append(now())
        if len(self.marks) == 2:
            self.phases.clear()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = now()
        yield
        self.phases[name] += now() - started

    def watch(self, owner: type, method: str, name: str, when: Callable[[], bool] = lambda: True) -> None:
        original = getattr(owner, method)

        @functools.wraps(original)
        def watched(*arguments: Any, **options: Any) -> Any:
            if not when():
                return original(*arguments, **options)
            with self.phase(name):
                return original(*arguments, **options)

        setattr(owner, method, watched)

    def report(self, **more: Any) -> None:
        on_gpu = JOB["device"] == "cuda"
        peak = torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(0).ru_maxrss
        figures = {
            "seconds": np.diff(self.marks).tolist(),
            "start_up_seconds": self.marks[0] - JOB["launched"],
            "phase_seconds": {name: total / (len(self.marks) - 2) for name, total in self.phases.items()},
            "peak_gib": peak / 2**30,
        }
        Path(JOB["output"]).write_text(json.dumps(figures | more))


def scripted_ends(lengths: list[int], end: int, banned: list[int]) -> Callable[..., Any]:
    """A logits processor for `generate` that ends each row at its length, and nowhere else."""
    remaining = torch.tensor(lengths, device=JOB["device"])
    never = torch.tensor([end, *banned], device=JOB["device"])

    def process(_: Any, scores: Any) -> Any:
        remaining.sub_(1)
        scores = scores.index_fill(1, never, -torch.inf)
        scores[:, end] = torch.where(remaining == 0, 1e4, -torch.inf)
        return scores

    return process
