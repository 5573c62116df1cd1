"""No plausible transcript is cut, and a trained model is asked as it was in its run."""

import json
from pathlib import Path

import pytest
import torch

from cs_lightning import Transcriber
from cs_lightning.audio.io import write_audio
from cs_lightning.errors import UserError
from cs_lightning.families import Whisper
from cs_lightning.prediction_files import read_predictions
from cs_lightning.rollout.generation import SequenceState
from cs_lightning.rollout.loops import ends_in_loop
from cs_lightning.rollout.options import DecodingOptions
from cs_lightning.rollout.recognizer import Recognizer
from cs_lightning.saving.checkpoint import checkpoints
from cs_lightning.saving.pretrained import load_family, resolve_model
from cs_lightning.text.pairs import Pair
from tests.plain_models import noise
from tests.run_files import logged

PAIR = Pair("deu", "eng")


class Speaker:
    """A generator whose model says a different number ten times a second, or loops."""

    def __init__(self, family, loops=False):
        self.family, self.loops, self.decoded = family, loops, 0

    def text(self, samples):
        return " ".join("la" if self.loops else str(n) for n in range(samples // 1600))

    def __call__(self, prompts, limits):
        groups = []
        for index, prompt in enumerate(prompts):
            size = len(prompt.tokens)
            limit = min(
                limits if isinstance(limits, int) else limits[index], self.family.max_positions - size
            )
            tokens = list(self.family.target(self.text(len(prompt.audio))))
            groups.append([SequenceState(0, 0, size, limit, None, tokens[:limit], [], len(tokens) <= limit)])
            self.decoded += len(tokens[:limit])
        return groups


def recognizer(family, rate, tokens=512, **options):
    made = Recognizer(family, DecodingOptions(max_new_tokens=tokens, max_tokens_per_second=rate))
    made.encoder, made.generator = lambda clips: list(map(torch.tensor, clips)), Speaker(family, **options)
    return made


@pytest.fixture(scope="module")
def whisper(tiny_whisper):
    return load_family(resolve_model(str(tiny_whisper)))


@pytest.mark.parametrize("rate", [None, 12])
@pytest.mark.parametrize("seconds", [4, 29])
def test_speech_that_needs_more_tokens_is_decoded_again_and_split(whisper, rate, seconds):
    model = recognizer(whisper, rate)
    (segments,) = model.decode_windows([noise(seconds)], [PAIR])
    assert (len(segments) > 1) == (seconds == 29)
    assert [s.start for s in segments] + [seconds] == [0] + [s.end for s in segments]
    for start, end, completion in segments:
        assert completion.finished and completion.transcript == model.generator.text(
            round((end - start) * 16000)
        )


def test_a_loop_costs_only_the_limit_for_its_length_and_a_users_low_limit_holds(whisper):
    looping, limited = recognizer(whisper, 12, loops=True), recognizer(whisper, None, 20)
    for model, tokens in ((looping, 16 + 12 * 29), (limited, 20)):
        assert len(model.decode_windows([noise(29)], [PAIR])[0]) == 1
        assert model.generator.decoded == tokens


def test_a_loop_is_told_from_speech_that_once_repeated():
    assert ends_in_loop([9, 8, *[1, 2, 3, 4, 5, 6, 7] * 3, 1, 2]) and ends_in_loop([5] * 16)
    assert not ends_in_loop([*[1, 2] * 20, 3]) and not ends_in_loop([*range(30), 1, 1, 1])


def test_markup_is_no_training_target(whisper):
    model = recognizer(whisper, None)
    assert model.to_target("<|0.00|> ja [noise] gut <unk><|3.20|>") == model.to_target("ja gut")


def write_rows(name, texts, pair="deu-eng"):
    rows = []
    for n, text in enumerate(texts):
        write_audio(Path(f"{name}{n}.wav"), noise(1, len(name) * 10 + n))
        rows.append(json.dumps({"audio": f"{name}{n}.wav", "text": text, "pair": pair}))
    Path(f"{name}.jsonl").write_text("\n".join(rows))
    return [f"--data.{name}", f"{name}.jsonl"]


def test_the_limit_comes_from_the_data_and_a_text_past_the_models_room_is_named(
    small_fit, run_cli, tiny_whisper, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    data = write_rows("train", ["മലയാളം " * 4, "മലയാളം " * 30]) + write_rows("val", ["മല"])
    options = ["--model.max_new_tokens", 512, "--model.group_size", 2]
    assert run_cli(*small_fit("run", *data, *options, recipe="grpo.yaml", family="whisper")) == 0
    assert "train1.wav is left out" in capsys.readouterr().err and logged("run", "train/too_long") == {1: 0.5}
    assert checkpoints(Path("run"))[-1].state.decoding.max_tokens_per_second > len("മലയാളം ".encode()) * 4
    assert run_cli("export", "run/checkpoints/step-000001", "--output", "model") == 0
    assert "at most 444 new tokens" in Path("model/README.md").read_text()
    assert run_cli("check", "train.jsonl", "--model", tiny_whisper, "--json") == 1
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert [p["id"] for p in problems if p["kind"] == "too_many_tokens"] == ["train1.wav"]


@pytest.mark.parametrize(("options", "code"), [([], "ar"), (["--model.language", "spa"], "es")])
def test_an_export_keeps_the_language_of_its_run(small_fit, run_cli, tmp_path, monkeypatch, options, code):
    monkeypatch.chdir(tmp_path)
    data = write_rows("train", ["a", "b"], "arz-eng") + write_rows("val", ["c"], "arz-eng")
    assert run_cli(*small_fit("run", *data, *options, recipe="sft_lora.yaml", family="whisper")) == 0
    assert run_cli("export", "run/checkpoints/step-000001", "--output", "model") == 0
    assert code in json.loads(Path("model/generation_config.json").read_text())["language"]
    told, prompt = [], Whisper.prompt
    monkeypatch.setattr(Whisper, "prompt", lambda *a: told.append(prompt(*a)) or told[-1])
    for more in ([], ["--language", "de"]):
        assert run_cli("transcribe", "val.jsonl", "--model", "model", *more) == 0
    tokenizer = Transcriber("model").recognizer.family.tokenizer
    assert [tokenizer.decode(prompt.tokens[1]) for prompt in told] == [f"<|{code}|>", "<|de|>"]


def test_plugins_with_arguments_export_and_transcribe_as_they_validated(
    small_fit, run_cli, manifests, tmp_path
):
    plugins = {
        "family": ("SystemTurn", {"text": "Be exact."}),
        "instructions": ("Glossary", {"terms": "kiwi"}),
    }
    options = [
        f"--model.{name}={json.dumps({'class_path': f'tests.plugins.{kind}', 'init_args': arguments})}"
        for name, (kind, arguments) in plugins.items()
    ]
    run, model, family = tmp_path / "run", tmp_path / "model", "tests.plugins.SystemTurn"
    assert run_cli(*small_fit(run, *options, recipe="sft_lora.yaml")) == 0
    assert run_cli("export", run / "checkpoints/step-000002", "--output", model, "--family", family) == 0
    assert all(text in (model / "README.md").read_text() for text in ("Be exact.", "kiwi"))
    output = tmp_path / "out.jsonl"
    assert (
        run_cli(
            "transcribe", manifests / "val.jsonl", "--model", model, "--family", family, "--output", output
        )
        == 0
    )
    assert read_predictions(output) == read_predictions(run / "predictions/step-000002.jsonl")

    clip = read_predictions(output)[0].audio[0].path
    with pytest.raises(UserError, match=r"Glossary.*--instructions"):
        Transcriber(model, family=family)(clip, "jpn-eng")
    with pytest.raises(UserError, match="give its arguments"):
        Transcriber(model, family=family, instructions="tests.plugins.Glossary")
    named = "{class_path: tests.plugins.Glossary, init_args: {terms: kiwi}}"
    assert Transcriber(model, family=family, instructions=named)(clip, "jpn-eng")
