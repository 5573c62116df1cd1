"""Loading a hub id, a model folder, an export, a run or a checkpoint as a family or a recognizer."""

import copy
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import psutil
import torch
from safetensors import SafetensorError, safe_open

from cs_lightning.errors import UserError
from cs_lightning.families import Family, Meralion2, Phi4Multimodal, Qwen2Audio, Qwen3ASR, Whisper
from cs_lightning.families.adapters import Adapters
from cs_lightning.families.base import SIDE_FILES
from cs_lightning.families.blending import blended
from cs_lightning.instructions import Instructions
from cs_lightning.rollout.options import DecodingOptions
from cs_lightning.rollout.recognizer import Recognizer
from cs_lightning.saving.checkpoint import Checkpoint, find_checkpoint
from cs_lightning.saving.metadata import read_metadata
from cs_lightning.support.hub import download_model
from cs_lightning.text.pairs import Pair

_WEIGHTS = "model*.safetensors"
BUILT_IN: tuple[type[Family], ...] = (Qwen2Audio, Whisper, Phi4Multimodal, Meralion2, Qwen3ASR)


class ModelSource(NamedTuple):
    """Where a model comes from.

    Attributes:
        name: A `pretrained` value that means the same later: it pins a hub revision, or a run's checkpoint.
        folder: The model folder underneath.
        stages: The checkpoints on top of that folder, earliest first.
    """

    name: str
    folder: Path
    stages: tuple[Checkpoint, ...] = ()

    @property
    def options(self) -> DecodingOptions:
        """How a run or an export decoded in validation. Any other model gets all that helps."""
        trained = self.stages[-1].state if self.stages else read_metadata(self.folder)
        return trained.decoding if trained else DecodingOptions(reuse_padding=True, redecode_loops=True)

    def options_for(self, family: Family) -> DecodingOptions:
        """`options`, migrated for the pairs that the model was validated on."""
        metadata = read_metadata(self.folder)
        last = self.stages[-1].state if self.stages else metadata.stages[-1] if metadata else None
        names = [
            name.removeprefix("val/cer/") for name in (last.scores if last else ()) if "val/cer/" in name
        ]
        return self.options.migrated(family, sorted(map(Pair.parse, names)))

    def fingerprint(self) -> str:
        """A digest of a sample of the weights: quick at any size, and changed by any training."""
        digest = hashlib.sha256()
        files = self.stages[-1].folder.glob("weights-*") if self.stages else self.folder.glob(_WEIGHTS)
        try:
            for path in sorted(files):
                with safe_open(path, "pt") as file:
                    for name in sorted(file.keys()):
                        tensor = file.get_slice(name)
                        digest.update(
                            (tensor[:1] if tensor.get_shape() else tensor[...]).float().numpy().tobytes()
                        )
        except SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}); download or copy it again.") from None
        return digest.hexdigest()


def resolve_model(pretrained: str, weights: bool = True) -> ModelSource:
    """Find or fetch a model. Without `weights`, nothing but its config is downloaded."""
    folder = Path(pretrained).expanduser()
    if not folder.is_dir():
        return _fetch(pretrained, weights)
    folder = folder.resolve()
    if checkpoint := find_checkpoint(folder):
        try:
            base = resolve_model(checkpoint.state.base, weights)
        except UserError as error:
            raise UserError(
                f"{checkpoint.folder} needs the model that it was trained from: {error}"
            ) from None
        if weights:
            require_base(checkpoint, base)
        return ModelSource(str(checkpoint.folder), base.folder, (*base.stages, checkpoint))
    if (folder / "adapter_config.json").exists() and not (folder / "config.json").exists():
        raise UserError(f"{folder} is a peft adapter; give the run, or an export made without --adapter.")
    if not (folder / "config.json").exists():
        if saved := sorted(file.parent.name for file in folder.glob("checkpoint-*/config.json")):
            raise UserError(f"{folder} has no model of its own; give one of its folders {', '.join(saved)}.")
        raise UserError(
            f"{folder} has no config.json and no checkpoint; give a model folder, a run or a hub id."
        )
    if weights and not any(folder.glob(_WEIGHTS)):
        raise UserError(
            f"{folder} has no model.safetensors; pickled weights are never read, so convert them."
        )
    return ModelSource(str(folder), folder)


def require_base(checkpoint: Checkpoint, base: ModelSource) -> None:
    if base.fingerprint() != checkpoint.state.base_fingerprint:
        raise UserError(
            f"{base.name} no longer holds the weights that {checkpoint.folder} started from; put them back."
        )


def _fetch(pretrained: str, weights: bool) -> ModelSource:
    folder = download_model(pretrained, [*SIDE_FILES, _WEIGHTS] if weights else ["config.json"])
    return ModelSource(
        f"{pretrained.partition('@')[0]}@{folder.name}", resolve_model(str(folder), weights).folder
    )


def pick_family(folder: Path, plugin: Family | None = None) -> Family:
    """An empty family for the folder's `model_type`, or a fresh copy of `plugin`."""
    if plugin is not None:
        return copy.deepcopy(plugin)
    try:
        model_type = json.loads((folder / "config.json").read_bytes()).get("model_type")
    except ValueError as error:
        raise UserError(f"{folder}/config.json is damaged ({error}); download or copy it again.") from None
    for family in BUILT_IN:
        if model_type in family.model_types:
            return family()
    known = ", ".join(family.model_types[0] for family in BUILT_IN)
    raise UserError(
        f'{folder}: no family for model_type "{model_type}". Use one of {known}, or a family plugin.'
    )


def load_family(
    source: ModelSource, dtype: torch.dtype = torch.float32, plugin: Family | None = None
) -> Family:
    """The model with every stage's training in its weights, frozen."""
    family = pick_family(source.folder, plugin)
    family.load(source.folder, dtype)
    for checkpoint in source.stages:
        if adapter := apply_checkpoint(family, checkpoint):
            adapter.merge()
    return family.requires_grad_(False)


def load_recognizer(
    source: ModelSource,
    device: str | None = None,
    dtype: torch.dtype | None = None,
    plugin: Family | None = None,
    instructions: Instructions | None = None,
    max_cache_tokens: int | None = None,
    cuda_graphs: bool = True,
    **changes: Any,
) -> Recognizer:
    """By default on a GPU in bfloat16, or else on the CPU. `changes` replace the source's own options."""
    try:
        place = torch.empty(0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError):
        raise UserError(f'there is no device "{device}" here; use cpu, or a GPU such as cuda:0.') from None
    if on_gpu := place.type == "cuda":
        torch.cuda.set_device(place)
    family = load_family(source, dtype or (torch.bfloat16 if on_gpu else torch.float32), plugin).to(place)
    free = torch.cuda.mem_get_info()[0] if on_gpu else psutil.virtual_memory().available
    # A third of what is free: the buffers may grow, and the prompts' pass needs room too.
    room = free // (3 * family.numbers_per_token * family.dtype.itemsize)
    options = msgspec.structs.replace(source.options_for(family), **changes)
    return Recognizer(family, options, instructions, max_cache_tokens or room, cuda_graphs=cuda_graphs)


@torch.no_grad()
def apply_checkpoint(family: Family, checkpoint: Checkpoint) -> Adapters | None:
    """Put a checkpoint's weights into its base. Returns the adapter, unmerged, if they hold one."""
    if checkpoint.state.new_tokens:
        family.add_tokens(checkpoint.state.new_tokens)
    adapter = None if checkpoint.state.adapter is None else Adapters(**checkpoint.state.adapter)
    if adapter:
        adapter.apply(family)
    weights = dict(family.model.named_parameters())
    for name, read in checkpoint.model_weights().items():
        weights[name].copy_(blended(name, read(), weights[name], checkpoint.state.base_share))
    return adapter
