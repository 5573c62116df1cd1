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
from cs_lightning.formats.run_dir import RunDir
from cs_lightning.prediction_files import read_predictions
from cs_lightning.rollout.recognizer import Recognizer
from cs_lightning.saving.checkpoint import Checkpoint
from cs_lightning.saving.metadata import METADATA, Metadata, Stage, read_metadata
from cs_lightning.saving.pretrained import ModelSource, apply_checkpoint, load_family, resolve_model
from cs_lightning.scoring.counts import with_marks
from cs_lightning.scoring.layout import TITLES, markdown_table, percent
from cs_lightning.scoring.scores import automatically_marked, score
from cs_lightning.scoring.summaries import REPLAY_NOTE, mark_notes
from cs_lightning.text.pairs import Pair


def improved(checkpoint: Checkpoint) -> bool:
    """False if the run's predictions show that it validated no better than the model it started from."""
    run = RunDir(checkpoint.folder.parents[1])
    files = run.validation(0), run.validation(checkpoint.state.position.updates)
    if not all(file.exists() for file in files):
        return True
    start, end = map(read_predictions, files)
    both = {prediction.id for prediction in start}.intersection(prediction.id for prediction in end)
    rate, _, pair = checkpoint.state.monitor.removeprefix("val/").partition("/")
    rows = ([p for p in side if p.id in both and pair in ("", str(p.pair))] for side in (start, end))
    before, after = (score(side)["overall"].get(rate) if side else None for side in rows)
    return before is None or after is None or after < before


def export(
    run: Path,
    output: Path,
    adapter: bool = False,
    dtype: torch.dtype | None = None,
    plugin: Family | str | None = None,
) -> Checkpoint:
    """Write a run's best checkpoint, or the checkpoint that `run` is, to a new folder. Returns which it was.

    `dtype` is by default the type that the model ran in during training.
    """
    if not run.is_dir() or not (source := resolve_model(str(run))).stages:
        raise UserError(f"{run} holds no checkpoint; give a run's folder, or one of its checkpoints/step-*.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists and is never overwritten; remove it, or choose another --output.")
    checkpoint = source.stages[-1]
    if checkpoint.folder != run.resolve() and not improved(checkpoint):
        best = RunDir(run).checkpoints / checkpoint.folder.name
        raise UserError(
            f"no checkpoint of {run} validated better than the untrained model; try more data or another "
            f"rate. To export the best one anyway, name it: {best}"
        )
    plugin = source.options.family_plugin(plugin)
    dtype = dtype or (torch.bfloat16 if checkpoint.state.dtype == "bfloat16" else torch.float32)
    if adapter and (
        len(source.stages) > 1 or not all(".lora_" in name for name in checkpoint.model_weights())
    ):
        raise UserError(
            f"{run} is not one round of LoRA alone on a model folder; export it without --adapter."
        )
    family = load_family(source._replace(stages=()) if adapter else source, dtype, plugin)
    if adapter and family.converted:
        raise UserError("transformers cannot load this base model as published; export it without --adapter.")
    base = _public_name(source.stages[0].state.base)
    metadata, recognizer = _metadata(source, base), Recognizer(family, source.options_for(family))
    pairs = [Pair.parse(pair) for pair in recognizer.options.languages or ()]
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=f".{output.name}.") as scratch:
        folder = Path(scratch, "export")
        folder.mkdir()
        try:
            if adapter and (tuning := apply_checkpoint(family, checkpoint)):
                tuning.save(folder, base)
            else:
                family.save(folder)
                if len(set(map(family.language, pairs))) == 1:
                    family.pin_language(folder, pairs[0])
        except SafetensorError as error:
            raise UserError(f"cannot write {output} ({error}); free some disk space.") from None
        (folder / METADATA).write_bytes(msgspec.json.format(msgspec.json.encode(metadata)))
        (folder / "README.md").write_text(_card(metadata, recognizer, adapter, pairs), "utf-8")
        # safetensors makes its files private, whatever the umask.
        for weights in folder.glob("*.safetensors"):
            shutil.copymode(folder / METADATA, weights)
        folder.replace(output.resolve())
    return checkpoint


def _public_name(pretrained: str) -> str:
    return Path(pretrained).name if Path(pretrained).is_absolute() else pretrained


def _stage(checkpoint: Checkpoint) -> Stage:
    s, run = checkpoint.state, RunDir(checkpoint.folder.parents[1])
    start, end = run.validation(0, replay=True), run.validation(s.position.updates)
    before = score(read_predictions(start))["overall"]["cer"] if start.exists() else None
    validated = with_marks(read_predictions(end)) if end.exists() else []
    notes = s.split.notes + mark_notes(automatically_marked(validated))
    return Stage(s.method, s.position.updates, s.adapter, s.scores, notes, s.encoder, before)


def _metadata(source: ModelSource, base: str) -> Metadata:
    stages = list(map(_stage, source.stages))
    if earlier := read_metadata(source.folder):
        base, stages = earlier.base, earlier.stages + stages
    return Metadata(cs_lightning=version("cs-lightning"), base=base, stages=stages, decoding=source.options)


def _card(metadata: Metadata, recognizer: Recognizer, adapter: bool, pairs: list[Pair]) -> str:
    family, scores = recognizer.family, metadata.stages[-1].scores
    table = [["%", *TITLES.values()]]
    for label, suffix in [
        ("all", ""),
        *((str(pair), f"/{pair}") for pair in pairs if f"val/cer/{pair}" in scores),
    ]:
        table.append([label, *(percent(scores.get(f"val/{key}{suffix}")) for key in TITLES)])
    pair = pairs[0] if pairs else Pair("cmn", "eng")
    prompt = family.prompt(torch.zeros(1, 1), recognizer.instructions.evaluation(pair))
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
        languages={str(pair): code for pair in pairs if (code := family.language(pair))},
        max_new_tokens=min(metadata.decoding.max_new_tokens, family.max_positions - len(prompt.tokens)),
        prompt=family.tokenizer.decode(prompt.tokens),
        instructed=family.follows_instructions,
        replay=[percent(metadata.stages[-1].replay_before), percent(scores["replay/cer"]), REPLAY_NOTE]
        if "replay/cer" in scores
        else None,
        table=markdown_table(table) if scores else None,
    )
