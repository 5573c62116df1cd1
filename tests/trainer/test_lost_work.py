"""Nothing that a user has made is lost, mixed up or taken for something else."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

from cs_lightning import Trainer
from cs_lightning.audio.io import write_audio
from cs_lightning.corpora import read_utterances, write_manifest
from cs_lightning.datamodules import ManifestDataModule
from cs_lightning.errors import UserError
from cs_lightning.families import LoRA
from cs_lightning.modules import SFTModule
from cs_lightning.prediction_files import read_predictions
from cs_lightning.rollout.recognizer import Recognizer
from cs_lightning.saving.checkpoint import best, checkpoints
from tests.launching import finish, interrupt, start
from tests.plain_models import noise


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The working folder, with six clips of one speaker in `train.jsonl` and two in `val.jsonl`."""
    monkeypatch.chdir(tmp_path)
    for name, numbers in (("train", range(6)), ("val", (6, 7)), ("other", (8, 9))):
        rows = [
            {"audio": f"{n}.wav", "text": f"wort {n}", "pair": "deu-eng", "speaker": "a"} for n in numbers
        ]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for n in numbers:
            write_audio(Path(f"{n}.wav"), noise(0.5, n))
    return ["--data.train", "train.jsonl", "--data.val", "val.jsonl"]


@pytest.fixture
def fit(data, small_fit):
    return lambda *more, run="run": small_fit(run, *data, *more, recipe="sft_lora.yaml")


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.mark.parametrize("finished", [False, True], ids=["resumed", "finished"])
def test_changed_data_is_refused_by_name(fit, run_cli, capsys, finished):
    assert run_cli(*fit()) == 0
    if not finished:
        Path("run/finished").unlink()
    changes = {
        "training audio": ("0.wav", lambda: write_audio(Path("0.wav"), noise(0.5, 99))),
        "validation audio": ("6.wav", lambda: write_audio(Path("6.wav"), noise(0.5, 99))),
        "training data": ("train.jsonl", lambda: edit("train.jsonl", "deu-eng", "spa-eng")),
        "validation data": ("val.jsonl", lambda: shutil.copy("other.jsonl", "val.jsonl")),
    }
    for what, (name, change) in changes.items():
        content = Path(name).read_bytes()
        change()
        assert run_cli(*fit()) == 2
        assert f"the {what} has changed" in capsys.readouterr().err
        Path(name).write_bytes(content)
    assert run_cli(*fit()) == 0


def test_what_validation_shares_is_in_the_summary_the_report_and_the_card(fit, run_cli, capsys):
    assert run_cli(*fit()) == 0
    assert run_cli("export", "run/checkpoints/step-000002", "--output", "model") == 0
    for text in (
        capsys.readouterr().out,
        Path("run/report.html").read_text(),
        Path("model/README.md").read_text(),
    ):
        assert "2 of 2 validation utterances share their speaker with training." in text


def test_a_moved_run_is_tested_where_it_lies_and_a_second_test_keeps_the_first(fit, run_cli):
    assert run_cli(*fit()) == 0
    Path("run").rename("moved")
    for name in ("val", "val", "other"):
        assert run_cli("test", "--config", "moved/config.yaml", "--data.test", f"{name}.jsonl") == 0
    assert not Path("run").exists()
    folder, chosen = Path("moved/predictions"), best(checkpoints(Path("moved"))).folder.name
    assert [p.id for p in read_predictions(folder / "test-test.jsonl")] == ["8.wav", "9.wav"]
    (earlier,) = map(read_predictions, folder.glob("earlier-*"))
    assert (
        earlier
        == read_predictions(folder / f"{chosen}.jsonl")
        != read_predictions(folder / "step-000000.jsonl")
    )
    shutil.rmtree("moved/checkpoints")
    assert run_cli("test", "--config", "moved/config.yaml", "--data.test", "val.jsonl") == 2


def test_a_run_that_did_not_help_is_exported_only_by_its_checkpoints_name(fit, run_cli, capsys):
    assert run_cli(*fit("--model.learning_rate", 0)) == 0
    assert run_cli("export", "run", "--output", "model") == 2
    assert not Path("model").exists()
    assert run_cli("export", capsys.readouterr().err.split()[-1], "--output", "model") == 0


def from_python(pretrained, **options):
    model = SFTModule(str(pretrained), max_new_tokens=4, **options)
    trainer = Trainer(accelerator="cpu", enable_progress_bar=False)
    data = ManifestDataModule("train.jsonl", "val.jsonl", "val.jsonl", batch_size=4)
    trainer.fit(model, data)
    return trainer, model, data


def test_python_callers_get_the_same_folder_lock_and_refusals(data, tiny, tiny_whisper, run_cli):
    run, settings = Path("runs/run"), {"tuning": LoRA(2, 4), "learning_rate": 0.1}
    run.mkdir(parents=True)
    with FileLock(run / ".lock"), pytest.raises(UserError, match="another process"):
        from_python(tiny_whisper)
    _, model, _ = from_python(tiny_whisper, **settings)
    assert (run / "finished").exists()
    for pretrained, options, named in (
        (tiny("qwen2_audio"), settings, "model.pretrained"),
        (tiny_whisper, {"tuning": LoRA(2, 4)}, "model.learning_rate: 0.1 → 1e-06"),
        (tiny_whisper, settings | {"tuning": LoRA(rank=3, alpha=4)}, "model.tuning.rank: 2 → 3"),
    ):
        with pytest.raises(UserError, match=named):
            from_python(pretrained, **options)
    with pytest.raises(UserError, match="already trained"):
        Trainer("elsewhere", accelerator="cpu").fit(model, ManifestDataModule("train.jsonl"))

    trained = read_predictions(run / "predictions/step-000002.jsonl")
    trainer, model, module = from_python(tiny_whisper, **settings)
    trainer.test(model, module)
    assert read_predictions(run / "predictions/test-test.jsonl") == trained
    assert run_cli("validate", "--config", run / "config.yaml") == 0
    assert read_predictions(run / "predictions/validate.jsonl") == trained


def test_ctrl_c_in_a_terminal_saves(fit, run_cli):
    """A terminal signals the whole process group, loader workers included."""
    options = ["--data.batch_size", 1, "--data.num_workers", 1]
    stop = [
        {"class_path": "tests.plugins.Interrupt", "init_args": {"update": 2, "name": "SIGINT", "group": True}}
    ]
    output = finish(start("-m", "cs_lightning", *fit(*options, "--trainer.callbacks", json.dumps(stop))), 130)
    assert "Traceback" not in output and checkpoints(Path("run"))[-1].state.position.updates == 2
    handler = signal.getsignal(signal.SIGINT)
    assert run_cli(*fit(*options)) == 0
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(("number", "output"), [(signal.SIGINT, "out.jsonl"), (signal.SIGTERM, "subtitles")])
def test_a_stopped_transcription_leaves_the_old_output_and_goes_on(
    data, tiny_whisper, run_cli, monkeypatch, number, output
):
    def transcribe(target):
        options = ["--model", tiny_whisper, "--batch-size", 1, "--max-new-tokens", 3, "--output", target]
        try:
            return run_cli("transcribe", "train.jsonl", *options, *kind)
        except SystemExit as stop:
            return stop.code

    def contents(target):
        return [
            path.read_text() for path in sorted(Path().glob(f"{target}/*.srt" if "srt" in kind else target))
        ]

    kind = ["--overwrite"] if "." in output else ["--format", "srt"]
    assert transcribe(f"whole-{output}") == 0
    if "." in output:
        Path(output).write_text("old")
    before, decoded, windows = contents(output), [], Recognizer.decode_windows

    def stopping(self, waveforms, pairs):
        decoded.extend(waveforms)
        if len(decoded) == 5 and waveforms:
            os.kill(os.getpid(), number)
        return windows(self, waveforms, pairs)

    monkeypatch.setattr(Recognizer, "decode_windows", stopping)
    # A shell's background job starts with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    status = transcribe(output)
    signal.signal(signal.SIGINT, handler)
    assert status == 128 + number
    assert contents(output) == before
    assert transcribe(output) == 0
    assert len(decoded) == 7 and contents(output) == contents(f"whole-{output}")
    assert not list(Path().rglob(".*"))


def as_version_1(run):
    """Take out of a run what the first release did not write."""
    (run / "split.json").unlink()
    for path in run.glob("checkpoints/*/state.json"):
        state = json.loads(path.read_text())
        del state["split"]
        kept = ("template", "tagged", "max_new_tokens", "max_seconds", "max_tokens_per_second", "family")
        path.write_text(json.dumps(state | {"wording": {key: state["wording"][key] for key in kept}}))
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["model"]["init_args"]["language"]
    header = (run / "config.yaml").read_text().splitlines(keepends=True)[0]
    (run / "config.yaml").write_text(header + yaml.safe_dump(config))


def test_a_version_1_run_keeps_its_split_and_its_language(data, small_fit, run_cli, monkeypatch, capsys):
    rows = read_utterances("train.jsonl")
    arabic = rows[0].pair._replace(matrix="arz")
    write_manifest("own.jsonl", [u._replace(speaker=f"s{n % 2}", pair=arabic) for n, u in enumerate(rows)])

    def fit(run, *more):
        own = ["--data.train", "own.jsonl", "--data.val", "null", "--data.batch_size", 2]
        return run_cli(*small_fit(run, *own, *more, recipe="sft_lora.yaml", family="whisper"))

    def ids(name):
        return [prediction.id for prediction in read_predictions(name)]

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("cs_lightning.datamodules.base.SPLIT_VERSION", 1)
        fit("run", *interrupt(1))
    as_version_1(Path("run"))
    assert fit("run") == 0
    assert "1 of 1 validation utterances share their speaker" in capsys.readouterr().out
    assert checkpoints(Path("run"))[-1].state.decoding.languages == {"arz-eng": "en"}
    assert fit("next", "--model.pretrained", "run") == fit("new") == 0
    own = ids("run/predictions/step-000000.jsonl")
    assert own == ids("run/predictions/step-000003.jsonl") == ids("next/predictions/step-000000.jsonl")
    assert len(ids("new/predictions/step-000000.jsonl")) == 3
