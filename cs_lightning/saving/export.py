"""A run as a standard transformers folder, or as a peft adapter."""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import msgspec
import torch
from jinja2 import Environment, StrictUndefined
from safetensors import SafetensorError

from cs_lightning.errors import UserError
from cs_lightning.families import Family
from cs_lightning.instructions import Instructions
from cs_lightning.saving.checkpoint import Checkpoint, Wording, read_versioned
from cs_lightning.saving.pretrained import Origin, apply_checkpoint, load_family, locate
from cs_lightning.scoring.layout import TITLES, markdown_table, percent
from cs_lightning.text.pairs import Pair

FORMAT_VERSION = 1
METADATA = "cs_lightning.json"


class Stage(msgspec.Struct):
    """One round of training behind an export."""

    method: str
    updates: int
    adapter: dict[str, object] | None
    scores: dict[str, float]


class Metadata(msgspec.Struct, kw_only=True):
    """`cs_lightning.json`. It names no folder of the machine that trained, since exports get published."""

    format_version: int = FORMAT_VERSION
    cs_lightning: str
    base: str
    stages: list[Stage]
    wording: Wording


def read_metadata(folder: Path) -> Metadata | None:
    return (
        read_versioned(folder / METADATA, Metadata, FORMAT_VERSION) if (folder / METADATA).exists() else None
    )


def trained_wording(origin: Origin) -> Wording | None:
    """How a run or an export was prompted in validation. None for a model that was not trained here."""
    if origin.stages:
        return origin.stages[-1].state.wording
    metadata = read_metadata(origin.folder)
    return metadata.wording if metadata else None


def export(
    run: Path,
    output: Path,
    adapter: bool = False,
    dtype: torch.dtype | None = None,
    plugin: Family | None = None,
) -> Checkpoint:
    """Write a run's best checkpoint, or the checkpoint that `run` is, to a new folder. Returns which it was.

    `dtype` is by default the type that the model ran in during training.
    """
    if not run.is_dir() or not (origin := locate(str(run))).stages:
        raise UserError(f"{run} holds no checkpoint; give a run's folder, or one of its checkpoints/step-*.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists and is never overwritten; remove it, or choose another --output.")
    checkpoint = origin.stages[-1]
    checkpoint.state.wording.require_family(plugin)
    dtype = dtype or (torch.bfloat16 if checkpoint.state.dtype == "bfloat16" else torch.float32)
    if adapter and (checkpoint.state.adapter is None or len(origin.stages) > 1):
        raise UserError(f"{run} is not one round of LoRA on a model folder; export it without --adapter.")
    family = load_family(origin._replace(stages=()) if adapter else origin, dtype, plugin)
    if adapter and family.converted:
        raise UserError("transformers cannot load this base model as published; export it without --adapter.")
    base = _public_name(origin.stages[0].state.base)
    metadata = _metadata(origin, base)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=f".{output.name}.") as scratch:
        folder = Path(scratch, "export")
        folder.mkdir()
        try:
            if adapter and (tuning := apply_checkpoint(family, checkpoint)):
                tuning.save(folder, base)
            else:
                family.save(folder)
        except SafetensorError as error:
            raise UserError(f"cannot write {output} ({error}); free some disk space.") from None
        (folder / METADATA).write_bytes(msgspec.json.format(msgspec.json.encode(metadata)))
        (folder / "README.md").write_text(_card(metadata, family, adapter), "utf-8")
        # safetensors makes its files private, whatever the umask.
        for weights in folder.glob("*.safetensors"):
            shutil.copymode(folder / METADATA, weights)
        folder.replace(output.resolve())
    return checkpoint


def _public_name(pretrained: str) -> str:
    return Path(pretrained).name if Path(pretrained).is_absolute() else pretrained


def _metadata(origin: Origin, base: str) -> Metadata:
    states = [checkpoint.state for checkpoint in origin.stages]
    stages = [Stage(s.method, s.progress.updates, s.adapter, s.scores) for s in states]
    if earlier := read_metadata(origin.folder):
        base, stages = earlier.base, earlier.stages + stages
    return Metadata(
        cs_lightning=version("cs-lightning"), base=base, stages=stages, wording=states[-1].wording
    )


def _card(metadata: Metadata, family: Family, adapter: bool) -> str:
    scores = metadata.stages[-1].scores
    pairs = sorted(name.removeprefix("val/cer/") for name in scores if name.startswith("val/cer/"))
    table = [["%", *TITLES.values()]]
    for label, suffix in [("all", ""), *((pair, f"/{pair}") for pair in pairs)]:
        table.append([label, *(percent(scores.get(f"val/{key}{suffix}")) for key in TITLES)])
    pair = Pair.parse(pairs[0] if pairs else "cmn-eng")
    wording = metadata.wording
    request = Instructions(wording.template, tagged=wording.tagged).evaluation(pair)
    prompt = family.prompt(torch.zeros(1, 1), request)
    template = Path(__file__).with_name("model_card.md.jinja").read_text("utf-8")
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    return environment.from_string(template).render(
        metadata=metadata,
        hub_id=json.dumps(metadata.base.partition("@")[0]) if "@" in metadata.base else None,
        adapter=adapter,
        model_class=family.model_class.__name__
        if family.model_class.__module__.startswith("transformers.")
        else None,
        pair=pair,
        prompt=family.tokenizer.decode(prompt.tokens),
        instructed=family.follows_instructions,
        table=markdown_table(table) if scores else None,
    )
