"""The checkpoint format: a folder of safetensors and `state.json`, which appears whole or not at all.

docs/runs.md describes it. Later releases must read every version that was released.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cs_lightning.corpora.split_record import SplitRecord
from cs_lightning.errors import UserError
from cs_lightning.formats.run_dir import RunDir, step_name
from cs_lightning.rollout.options import DecodingOptions
from cs_lightning.support.files import write_atomically

FORMAT_VERSION = 3  # The newest. A run writes the lowest that holds it.
STATE = "state.json"
AUXILIARY = "auxiliary."  # Starts the names of weights that only training uses.
SHARD_BYTES = 2 << 30


class TrainingPosition(msgspec.Struct):
    """`updates` and `batches` count over the run; `next_batch` counts within `epoch`.

    `seconds` is the time spent on updates, without validating and saving.
    """

    updates: int = 0
    batches: int = 0
    epoch: int = 0
    next_batch: int = msgspec.field(default=0, name="position")
    seconds: float = 0.0


class State(msgspec.Struct, kw_only=True):
    """Everything but tensors.

    Attributes:
        base: The frozen weights' home: a hub id with its revision, a folder, or an earlier checkpoint.
        base_fingerprint: Tells whether `base` still holds the same weights.
        adapter: The fields of `Adapters`, if there are any. Other tensors replace the base's own.
        encoder: How the encoder trained.
        base_share: The share of the base's weights in the model. The stored tensors are those that train.
        new_tokens: The texts that took over those ids of the base's vocabulary.
        auxiliary: Some weights are used only in training.
        scores: Validation figures, where this step was validated. `scores[monitor]` picks the best.
        tensor_counts: How many tensors of each kind were written, to tell a partial copy.
    """

    format_version: int = 1
    method: str
    base: str
    base_fingerprint: str
    data_fingerprint: str
    dtype: str
    adapter: dict[str, Any] | None
    encoder: str = "frozen"
    base_share: float = 0.0
    new_tokens: dict[str, int] = {}
    auxiliary: bool = False
    decoding: DecodingOptions = msgspec.field(name="wording")
    position: TrainingPosition = msgspec.field(name="progress")
    monitor: str
    scores: dict[str, float] = {}
    tensor_counts: dict[str, int] = {}
    split: SplitRecord = msgspec.field(default_factory=SplitRecord)

    @property
    def needed_version(self) -> int:
        if self.base_share or self.new_tokens or self.auxiliary:
            return 3
        return 1 if self.encoder == "frozen" else 2


def read_versioned(path: Path, kind: type[Any], newest: int) -> Any:
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        if fields.get("format_version", 0) > newest:
            raise UserError(f"{path} was written by a newer cs-lightning; upgrade to read it.")
        return msgspec.convert(fields, kind)
    except msgspec.MsgspecError as error:
        raise UserError(f"{path} is damaged ({error}); restore it from a copy.") from None


class Checkpoint(NamedTuple):
    folder: Path
    state: State

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        return cls(folder, read_versioned(folder / STATE, State, FORMAT_VERSION))

    def tensors(self, kind: str) -> dict[str, Callable[[], Tensor]]:
        """A reader for each tensor of the "weights", the "optimizer" or the padding's "template"."""
        try:
            files = [safe_open(path, "pt") for path in sorted(self.folder.glob(f"{kind}-*.safetensors"))]
        except SafetensorError as error:
            raise UserError(f"{self.folder} is damaged ({error}); restore it from a copy.") from None
        readers = {name: partial(file.get_tensor, name) for file in files for name in file.offset_keys()}
        if len(readers) != self.state.tensor_counts.get(kind, 0):
            raise UserError(f"{self.folder} lacks some of its {kind} files; copy the whole folder.")
        return dict(readers)

    def model_weights(self) -> dict[str, Callable[[], Tensor]]:
        return {
            name: read for name, read in self.tensors("weights").items() if not name.startswith(AUXILIARY)
        }


def checkpoints(run: Path) -> list[Checkpoint]:
    """A run's checkpoints, oldest first."""
    found = [Checkpoint.read(path.parent) for path in RunDir(run).checkpoints.glob(f"step-*/{STATE}")]
    return sorted(found, key=lambda checkpoint: checkpoint.state.position.updates)


def best(found: list[Checkpoint]) -> Checkpoint:
    """The lowest validation error, the later of equals, or else the latest."""
    return min(reversed(found), key=lambda c: c.state.scores.get(c.state.monitor, float("inf")))


def find_checkpoint(folder: Path) -> Checkpoint | None:
    """The checkpoint that a folder is or, for a run, its best. None for any other folder."""
    if (folder / STATE).exists() and not (folder / "config.json").exists():
        return Checkpoint.read(folder)
    return best(found) if (found := checkpoints(folder)) else None


def write_state(folder: Path, state: State) -> None:
    state.format_version = state.needed_version
    write_atomically(folder / STATE, [msgspec.json.format(msgspec.json.encode(state))])
    _flush(folder / STATE)


def write_checkpoint(run: Path, state: State, **kinds: Iterable[tuple[str, Tensor]]) -> None:
    """Write to a hidden folder, flush it, rename it, and only then remove what it replaces."""
    parent = RunDir(run).checkpoints
    for leftover in parent.glob(".step-*"):
        shutil.rmtree(leftover)
    name = step_name(state.position.updates)
    hidden = parent / f".{name}"
    try:
        hidden.mkdir(parents=True)
        for kind, tensors in kinds.items():
            for index, shard in enumerate(_shards(tensors)):
                save_file(shard, path := hidden / f"{kind}-{index:03d}.safetensors")
                _flush(path)
                state.tensor_counts[kind] = state.tensor_counts.get(kind, 0) + len(shard)
        write_state(hidden, state)
        _flush(hidden)
        hidden.rename(parent / name)
        _flush(parent)
    except (OSError, SafetensorError) as error:
        shutil.rmtree(hidden, ignore_errors=True)
        raise UserError(
            f"cannot write {parent / name} ({error}). Earlier checkpoints are intact: "
            "free some disk space and run the same command again."
        ) from None
    prune(run)


def prune(run: Path) -> None:
    """Keep the latest and the best. Only the latest needs what resuming reads."""
    found = checkpoints(run)
    keep = best(found)
    for checkpoint in found[:-1]:
        if checkpoint is keep:
            for path in (*checkpoint.folder.glob("optimizer-*"), *checkpoint.folder.glob("template-*")):
                path.unlink()
        else:
            shutil.rmtree(checkpoint.folder.rename(checkpoint.folder.with_name(f".{checkpoint.folder.name}")))


def _shards(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        shard[name] = tensor.detach().cpu().contiguous()
        size += tensor.nbytes
        if size >= SHARD_BYTES:
            yield shard
            shard, size = {}, 0
    if shard:
        yield shard


def _flush(path: Path) -> None:
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
