"""Replay: what is mixed in, what is held out, and where forgetting is shown."""

import json
import shutil
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning import Transcriber
from cs_lightning.corpora import read_utterances, write_manifest
from cs_lightning.datamodules import ManifestDataModule
from cs_lightning.datamodules.replay import ReplayOrder
from cs_lightning.families import Whisper
from cs_lightning.prediction_files import read_predictions
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import Utterance
from tests.launching import interrupt
from tests.plain_models import PLAIN
from tests.run_files import best_checkpoint, final_weights, largest_difference, logged


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.5, 30), min_size=1, max_size=9), st.floats(0.1, 70))
def test_the_share_is_kept_and_every_clip_comes_in_turn(lengths, seconds):
    rows = [Utterance(str(n), (), "", Pair("eng", "eng"), seconds=length) for n, length in enumerate(lengths)]
    order = ReplayOrder(rows, seconds, 0)
    dealt = [utterance for batch in range(50) for utterance in order(batch)]
    assert -1e-6 <= 50 * seconds - sum(u.seconds for u in dealt) <= max(lengths) + 1e-6
    counts = [Counter(u.id for u in dealt)[u.id] for u in rows]
    assert max(counts) - min(counts) <= 1


def test_the_loss_adds_replayed_tokens_at_the_weight_of_the_others(
    small_fit, run_cli, tiny, manifests, replay, tmp_path
):
    options = ["--data.replay", replay, "--data.replay_share", 0.5, "--data.batch_size", 7]
    assert run_cli(*small_fit(tmp_path, *options, recipe="sft_lora.yaml")) == 0
    data = ManifestDataModule(
        str(manifests / "train.jsonl"),
        str(manifests / "val.jsonl"),
        replay=str(replay),
        replay_share=0.5,
        batch_size=7,
    )
    data.setup("fit")
    (batch,) = data.train_dataloader()
    assert 2 <= len(batch.replay.utterances) <= 5
    assert not {u.id for u in data.replay.held_out} & {u.id for u in data.replay.train}

    recognizer, plain = (
        Transcriber(tiny("qwen2_audio"), "cpu").recognizer,
        PLAIN["qwen2_audio"](tiny("qwen2_audio")),
    )

    @torch.no_grad()
    def log_probs(part):
        rows = zip(part.utterances, part.waveforms, strict=True)
        asked = recognizer.instructions.evaluation
        return torch.cat(
            [
                plain.log_probs(w, list(recognizer.to_target(u.reference).tokens), asked(u.pair))
                for u, w in rows
            ]
        )

    own = log_probs(batch)
    expected = -(own.sum() + log_probs(batch.replay).sum()) / len(own)
    assert logged(tmp_path, "train/loss")[1] == pytest.approx(float(expected), rel=1e-4)


def test_a_folder_without_texts_is_shown_before_and_after(
    whisper_fit, run_cli, tiny, replay, tmp_path, capsys, monkeypatch
):
    (folder := tmp_path / "speech").mkdir()
    for utterance in read_utterances(replay):
        shutil.copy(utterance.audio[0].path, folder)
    told, prompt = set(), Whisper.prompt
    monkeypatch.setattr(
        Whisper, "prompt", lambda f, a, r: told.add((str(r.pair), f.language(r.pair))) or prompt(f, a, r)
    )
    monkeypatch.setattr("cs_lightning.rollout.recognizer.loops", lambda *_: False)
    run, options = (
        tmp_path / "run",
        ["--data.replay", folder, "--trainer.max_steps", 4, "--model.language", "fr"],
    )
    options += ["--model.pretrained", tiny("whisper")]
    assert run_cli(*whisper_fit(run, *options)) == 2
    assert "--data.replay_pair" in capsys.readouterr().err
    assert run_cli(*whisper_fit(run, *options, "--data.replay_pair", "por")) == 0

    assert {language for pair, language in told if pair == "por"} == {"pt"} and ("deu-eng", "fr") in told
    base = Transcriber(tiny("whisper"), "cpu", reuse_padding=False, max_new_tokens=8)
    for row in read_predictions(run / "predictions" / "replay-step-000000.jsonl"):
        assert row.reference == base(row.audio[0].path, "por")
    before, after = (f"{100 * cer:.2f}" for cer in logged(run, "replay/cer").values())
    summary = capsys.readouterr().out.partition("Replay CER: ")[2]
    assert before == "0.00" and summary.startswith(before) and f"before, {after}" in summary
    assert "Forgetting: step 0 → step 4" in (run / "report.html").read_text()
    assert run_cli("export", best_checkpoint(run), "--output", tmp_path / "export") == 0
    assert f"{before}% before the last stage, {after}% after" in (tmp_path / "export/README.md").read_text()
    assert json.loads((tmp_path / "export/generation_config.json").read_text())["language"] == "fr"


def test_grpo_resumes_with_replay_and_refuses_other_replay(small_fit, run_cli, replay, tmp_path, capsys):
    rows = list(read_utterances(replay))
    write_manifest(file := tmp_path / "replay.jsonl", rows)
    options = [
        "--data.replay",
        file,
        "--data.replay_share",
        0.5,
        "--model.group_size",
        2,
        "--trainer.max_epochs",
        2,
    ]
    assert run_cli(*small_fit(tmp_path / "whole", *options)) == 0
    with pytest.raises(SystemExit, match="143"):
        run_cli(*small_fit(tmp_path / "broken", *options, *interrupt(5)))
    write_manifest(file, rows[1:])
    assert run_cli(*small_fit(tmp_path / "broken", *options)) == 2
    assert "replay data has changed" in capsys.readouterr().err
    write_manifest(file, rows)
    assert run_cli(*small_fit(tmp_path / "broken", *options)) == 0
    assert largest_difference(final_weights(tmp_path / "whole"), final_weights(tmp_path / "broken")) == 0
    assert run_cli(*small_fit(tmp_path / "broken", *options, command="validate")) == 0


def test_replay_of_the_validation_audio_is_refused(whisper_fit, run_cli, manifests, tmp_path, capsys):
    assert run_cli(*whisper_fit(tmp_path, "--data.replay", manifests / "val.jsonl")) == 2
    assert "share their audio" in capsys.readouterr().err
