"""What a run keeps, and what it refuses."""

import errno
import json
import shutil

import pytest
import torch
import yaml
from filelock import FileLock

from cs_lightning.modules import SFTModule
from cs_lightning.prediction_files import read_predictions
from cs_lightning.saving import checkpoint as stored
from tests.run_files import final_weights, logged


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, small_fit, run_cli):
    run = tmp_path_factory.mktemp("finished") / "run"
    assert run_cli(*small_fit(run, "--trainer.max_epochs", 2)) == 0
    return run


@pytest.fixture
def unfinished(finished, tmp_path):
    shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("finished"))
    return tmp_path / "run"


def test_a_run_leaves_its_config_logs_predictions_and_report(finished):
    config = yaml.safe_load((finished / "config.yaml").read_text())
    assert config["model"]["init_args"]["kl_weight"] == 0.04
    assert [path.stem for path in sorted(finished.glob("predictions/*"))] == [
        "step-000000",
        "step-000004",
        "step-000008",
    ]
    assert (finished / "report.html").exists() and any(finished.glob("logs/version_0/events.out.tfevents.*"))
    for stage in ("train", "refine"):
        rewards = ("reward", "reward/cer", "reward/script", "reward/format")
        for figure in (
            *rewards,
            "kl",
            "tied_groups",
            "cut_off",
            "translation",
            "omission",
            "hallucination",
            "wrong_script",
        ):
            assert list(logged(finished, f"{stage}/{figure}")) == [2, 4, 6, 8], figure
    for figure in ("refine/beats_draft", "refine/copies_draft", "train/utterances_per_second"):
        assert len(logged(finished, figure)) == 4
    for figure in (
        "cer",
        "mer",
        "shr",
        "cer/deu-eng",
        "translation",
        "omission",
        "hallucination",
        "wrong_script",
    ):
        assert list(logged(finished, f"val/{figure}")) == [0, 4, 8]


def test_a_checkpoint_holds_no_frozen_weight_and_no_pickle(finished):
    assert not [name for name in final_weights(finished) if "audio_tower" in name or "projector" in name]
    assert {path.suffix for path in finished.glob("checkpoints/*/*")} == {".json", ".safetensors"}


def test_a_finished_run_is_never_overwritten(finished, small_fit, run_cli, capsys):
    before = contents(finished)
    assert run_cli(*small_fit(finished, "--trainer.max_epochs", 2)) == 0
    assert "is finished" in capsys.readouterr().err
    assert contents(finished) == before


def test_a_changed_config_is_refused_by_name(unfinished, small_fit, run_cli, capsys):
    before = contents(unfinished)
    changes = ["--model.learning_rate", 0.5, "--data.batch_size", 2, "--model.micro_batch_tokens", 99]
    assert run_cli(*small_fit(unfinished, "--trainer.max_epochs", 2, *changes)) == 2
    error = capsys.readouterr().err
    assert "model.learning_rate: 0.001 → 0.5" in error and "data.batch_size: 4 → 2" in error
    assert "micro_batch_tokens" not in error
    assert contents(unfinished) == before


def test_changed_data_and_a_changed_base_are_refused(
    small_fit, run_cli, manifests, tiny_qwen2_audio, tiny, tmp_path, capsys
):
    base, train = shutil.copytree(tiny_qwen2_audio, tmp_path / "base"), manifests / f"{tmp_path.name}.jsonl"
    rows = (manifests / "train.jsonl").read_text().splitlines(keepends=True)
    train.write_text("".join(rows))
    command = small_fit(
        tmp_path / "run", "--data.train", train, "--model.pretrained", base, recipe="sft_lora.yaml"
    )
    assert run_cli(*command) == 0
    (tmp_path / "run/finished").unlink()
    train.write_text("".join(rows[1:]))
    assert run_cli(*command) == 2
    assert "training data has changed" in capsys.readouterr().err
    shutil.copy(tiny("whisper") / "model.safetensors", base)
    assert run_cli("export", tmp_path / "run", "--output", tmp_path / "out") == 2
    assert "no longer holds the weights" in capsys.readouterr().err


def test_two_processes_cannot_train_in_one_folder(unfinished, small_fit, run_cli, capsys):
    with FileLock(unfinished / ".lock"):
        assert run_cli(*small_fit(unfinished, "--trainer.max_epochs", 2)) == 2
    assert "another process is writing" in capsys.readouterr().err


def test_evaluating_a_runs_config_uses_its_trained_weights(finished, small_fit, run_cli, manifests, tmp_path):
    best = stored.best(stored.checkpoints(finished)).folder.name
    run = shutil.copytree(finished, tmp_path / "run")
    for folder in (run, tmp_path / "elsewhere"):
        assert run_cli(*small_fit(folder, "--data.test", manifests / "val.jsonl", command="test")) == 0
    trained, untrained = (
        read_predictions(finished / f"predictions/{name}.jsonl") for name in (best, "step-000000")
    )
    assert trained != untrained
    assert read_predictions(run / "predictions/test-test.jsonl") == trained
    assert read_predictions(tmp_path / "elsewhere/predictions/test-test.jsonl") == untrained
    assert (run / "config.yaml").read_bytes() == (finished / "config.yaml").read_bytes()


def save(run, updates, error):
    state = stored.State(
        method="m",
        base="b",
        base_fingerprint="",
        data_fingerprint="",
        dtype="float32",
        adapter=None,
        decoding=stored.DecodingOptions("t", False, 1, 1.0),
        position=stored.TrainingPosition(updates, updates, 0, 0),
        monitor="val/cer",
        scores={} if error is None else {"val/cer": error},
    )
    tensors = [("a", torch.full((2,), float(updates))), ("b", torch.zeros(2))]
    stored.write_checkpoint(run, state, weights=tensors, optimizer=tensors)


def test_the_latest_and_the_best_are_kept(tmp_path):
    kept = []
    for updates, error in enumerate([0.5, 0.3, 0.4, None, 0.2], 1):
        save(tmp_path, updates, error)
        kept.append([checkpoint.state.position.updates for checkpoint in stored.checkpoints(tmp_path)])
        assert len(list(tmp_path.glob("checkpoints/*/optimizer-*"))) == 1
    assert kept == [[1], [2], [2, 3], [2, 4], [5]]


def test_a_full_disk_leaves_the_last_checkpoint_good(tmp_path, monkeypatch):
    save(tmp_path, 1, 0.5)
    before, save_file = contents(tmp_path), stored.save_file

    def fill_up(tensors, path):
        if path.name.startswith("optimizer"):
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, path)

    monkeypatch.setattr(stored, "save_file", fill_up)
    with pytest.raises(stored.UserError, match=r"No space left.*intact"):
        save(tmp_path, 2, 0.1)
    assert contents(tmp_path) == before


def test_a_partial_copy_and_a_newer_format_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SHARD_BYTES", 1)
    save(tmp_path, 1, 0.5)
    (checkpoint,) = stored.checkpoints(tmp_path)
    assert checkpoint.tensors("weights")["a"]().tolist() == [1, 1]
    (checkpoint.folder / "weights-001.safetensors").unlink()
    with pytest.raises(stored.UserError, match="lacks some of its weights"):
        checkpoint.tensors("weights")
    state = checkpoint.folder / "state.json"
    state.write_text(
        json.dumps(json.loads(state.read_text()) | {"format_version": stored.FORMAT_VERSION + 1})
    )
    with pytest.raises(stored.UserError, match="newer cs-lightning"):
        stored.checkpoints(tmp_path)


def test_running_out_of_memory_names_the_settings(small_fit, run_cli, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(SFTModule, "train_on", lambda *_: torch.empty(1 << 50))
    assert run_cli(*small_fit(tmp_path, recipe="sft_lora.yaml")) == 2
    assert "out of memory. Lower --model.micro_batch_tokens" in capsys.readouterr().err


def test_a_run_that_did_not_help_says_so(small_fit, run_cli, tmp_path, capsys):
    assert run_cli(*small_fit(tmp_path, "--model.learning_rate", 0, recipe="sft_lora.yaml")) == 0
    assert "No checkpoint validated better than the untrained model" in capsys.readouterr().out
