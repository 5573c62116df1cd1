"""The built-in recipes: their settings, their overlays, and what they say on a machine that is too small."""

import json
import re
import shlex
from types import SimpleNamespace

import pytest
import torch
import yaml

from cs_lightning.commands import capacity, recipes
from cs_lightning.commands.train import CLI
from cs_lightning.errors import UserError
from cs_lightning.saving.run_config import MAY_CHANGE, differences
from cs_lightning.strategy import Zero2Strategy
from cs_lightning.support.configurable import init_args
from tests.launching import ROOT

RECIPES = [path.name for path in recipes.built_in() if "class_path" in recipes.read(path).get("model", {})]
SEVEN_B = {
    "model_type": "qwen2_audio",
    "audio_config": {
        "d_model": 1280,
        "encoder_layers": 32,
        "encoder_attention_heads": 20,
        "encoder_ffn_dim": 5120,
    },
    "text_config": {"model_type": "qwen2", "vocab_size": 156032, "intermediate_size": 11008},
}


class Built(CLI):
    """Parses and builds everything, and runs nothing."""

    def _run_subcommand(self, subcommand):
        pass


def build(*configs, options=()):
    return Built(
        [
            "fit",
            *(part for name in configs for part in ("--config", name)),
            "--trainer.accelerator",
            "cpu",
            *map(str, options),
        ]
    )


@pytest.fixture
def seven_b(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SEVEN_B))
    return tmp_path


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "whisper.yaml"])
def test_every_papers_recipe_uses_zero2_and_takes_the_overlays(recipe):
    for overlays in ([], ["one_gpu.yaml"]):
        trainer = build(recipe, *overlays).trainer
        assert isinstance(trainer.strategy, Zero2Strategy) and trainer.precision == "bf16-mixed"
        assert trainer.strategy.config["zero_optimization"]["stage"] == 2
    demo = build(recipe, "demo.yaml")
    assert not demo.model.decoding.redecode_loops and demo.model.tuning.encoder == "frozen"
    assert (
        demo.model.pretrained == "openai/whisper-tiny" and type(demo.datamodule).__name__ == "DemoDataModule"
    )


def changes(old, new):
    configs = (yaml.safe_load(build(name).resolved) for name in (old, new))
    return {line.partition(":")[0] for line in differences(*configs, MAY_CHANGE)}


def test_the_grpo_baselines_differ_only_in_what_they_test():
    two, one = build("grpo_twopass"), build("grpo")
    assert len({cli.trainer.max_epochs * cli.model.updates_per_batch for cli in (two, one)}) == 1
    assert init_args(one.model).items() <= init_args(two.model).items()
    assert changes("grpo_twopass", "grpo_twopass_qwen3_asr") == {"model.pretrained"}
    assert changes("grpo", "format_only") == {"model.rewards", "trainer.max_epochs", "data.train_utterances"}


def test_the_dpo_recipes_build_what_the_docs_promise():
    table = re.findall(r"^\| `(dpo_\w+).yaml` \| (.*) \|$", (ROOT / "docs/papers.md").read_text(), re.M)
    assert len(table) == 3
    for name, row in table:
        cli, (tuning, *numbers) = build(name), row.split(" | ")
        built = [cli.model.optimizing.learning_rate, cli.model.dpo_beta, cli.datamodule.batch_size]
        assert built == list(map(float, numbers))
        assert tuning.startswith(
            f"LoRA, rank {r}" if (r := getattr(cli.model.tuning, "rank", 0)) else "Whole"
        )


def test_defaults_are_found_beside_a_config_and_its_printed_form_means_the_same(run_cli, tmp_path, capsys):
    (tmp_path / "base.yaml").write_text("defaults: [grpo_twopass, demo]\nmodel: {init_args: {group_size: 3}}")
    (tmp_path / "mine.yaml").write_text("defaults: base.yaml\ntrainer: {max_epochs: 7}")
    cli = build(str(tmp_path / "mine.yaml"))
    assert (cli.model.group_size, cli.model.updates_per_batch, cli.trainer.max_epochs) == (3, 2, 7)
    assert str(cli.trainer.run) == "runs/mine" and "defaults" not in yaml.safe_load(cli.resolved)
    for name in RECIPES:
        assert run_cli("configs", name) == 0
        (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
        assert not changes(name, str(tmp_path / "printed.yaml"))


@pytest.mark.parametrize(
    ("defaults", "message"), [("mine.yaml", "among its own"), ("absent", 'defaults: no config "absent"')]
)
def test_wrong_defaults_name_the_file(run_cli, tmp_path, capsys, defaults, message):
    (tmp_path / "mine.yaml").write_text(f"defaults: [{defaults}]")
    assert run_cli("fit", "--config", tmp_path / "mine.yaml") == 2
    error = capsys.readouterr().err
    assert message in error and "mine.yaml" in error


def test_a_path_wins_over_a_built_in_name_and_names_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo.yaml").write_text("model: {init_args: {group_size: 3}}")
    cli = build("grpo.yaml", "demo.yaml", "test_grpo_paper.yaml", options=["--seed_everything", 2])
    assert (cli.model.group_size, cli.model.seed, cli.datamodule.seed, str(cli.trainer.run)) == (
        3,
        2,
        2,
        "runs/grpo-demo-seed2",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--config", "grpo_two_pass.yaml"], 'no config "grpo_two_pass.yaml"'),
        (["--model.lr", "1"], "lr"),
        (["--model.learning_rate", "fast"], "learning_rate"),
        (["--model.group_size", "1"], "model.group_size is 1; it must be at least 2"),
        (["--model.tuning", "LoRA", "--model.tuning.rank", "0"], "rank of at least 1"),
        (["--data.pair", "jp-en"], 'unknown language "jp"'),
        (["--trainer.accumulate_grad_batches", "8"], "set data.batch_size instead"),
        (["--trainer.strategy", "zero9"], "zero9"),
        (["--model.pretrained", "./absent/model"], "is no folder"),
        (["--seed_everything", "true"], "must be a number"),
    ],
)
def test_a_wrong_setting_is_a_short_error(small_fit, run_cli, tmp_path, capsys, options, message):
    assert run_cli(*small_fit(tmp_path / "run", *options)) == 2
    error = capsys.readouterr().err
    assert message in error and len(error) < 900
    assert not (tmp_path / "run").exists()


def test_a_users_own_config_file_is_not_overwritten(small_fit, run_cli, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    assert run_cli(*small_fit(tmp_path)) == 2
    assert (tmp_path / "config.yaml").read_text() == "mine: true"


def test_a_small_machine_stops_before_the_weights_and_prints_a_command_that_works(
    seven_b, run_cli, capsys, monkeypatch
):
    monkeypatch.setattr(capacity.psutil, "virtual_memory", lambda: SimpleNamespace(total=24 << 30))
    assert (
        run_cli(
            "fit",
            "--config",
            "grpo_twopass.yaml",
            "--model.pretrained",
            seven_b,
            "--trainer.accelerator",
            "cpu",
        )
        == 2
    )
    *_, reason, command = capsys.readouterr().err.splitlines()
    assert "cannot hold" in reason
    assert Built(shlex.split(command)[1:]).model.pretrained == "openai/whisper-tiny"


def on_cards(cli, count, gib, main_gib, monkeypatch):
    monkeypatch.setattr(Zero2Strategy, "root_device", torch.device("cuda", 0))
    monkeypatch.setattr(type(cli.trainer), "world_size", count)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gib << 30)
    )
    monkeypatch.setattr(capacity.psutil, "virtual_memory", lambda: SimpleNamespace(total=main_gib << 30))
    return capacity.require_room(cli.model, cli.trainer, True, "cs-lightning fit")


@pytest.mark.parametrize(
    ("overlays", "count", "gib"), [([], 8, 79), (["one_gpu.yaml"], 1, 22), (["one_gpu_full.yaml"], 1, 79)]
)
def test_the_estimate_fits_the_cards_that_each_recipe_is_for(seven_b, monkeypatch, overlays, count, gib):
    needs = on_cards(
        build("grpo_twopass.yaml", *overlays, options=["--model.pretrained", seven_b]),
        count,
        gib,
        160,
        monkeypatch,
    )
    assert 15 << 30 < needs.held + needs.work < gib << 30


def test_one_card_is_sent_to_the_overlay_that_fits_it(seven_b, monkeypatch):
    cli = build("grpo_twopass.yaml", options=["--model.pretrained", seven_b])
    for gib, overlay in ((79, "one_gpu.yaml"), (22, "one_gpu.yaml"), (12, "demo.yaml")):
        with pytest.raises(UserError, match=f"--config {overlay}$"):
            on_cards(cli, 1, gib, 64, monkeypatch)
