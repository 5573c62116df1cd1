"""`cs-lightning preferences`, and the journal under it."""

import json
import re
import signal
import subprocess
import sys

import pytest
import yaml
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning.corpora import read_utterances, write_manifest
from cs_lightning.preferences.journal import Journal, RowLine
from tests.launching import ROOT, finish, start
from tests.preferences.stand_ins import read_jsonl, utterance, utterances

SUFFIX = ["--source", "tests.preferences.stand_ins.Suffix"]


@pytest.fixture
def prefer(tmp_path, monkeypatch, run_cli, capsys):
    """Runs the command in a folder with `in.jsonl`. Returns its report, or its error."""
    monkeypatch.chdir(tmp_path)
    write_manifest("in.jsonl", utterances(10))

    def run(*more, data="in.jsonl", output="out.jsonl"):
        status = run_cli("preferences", "--output", output, "--json", data, *more)
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


def test_a_killed_job_resumes_without_redoing_or_losing_a_row(prefer, tmp_path, monkeypatch):
    prefer(*SUFFIX, output="whole.jsonl")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    monkeypatch.setenv("KILL_AT", "u6")
    killed = start("-m", "cs_lightning", "preferences", "in.jsonl", "--output", "out.jsonl", *SUFFIX)
    finish(killed, -signal.SIGKILL)
    assert not (tmp_path / "out.jsonl").exists()
    with open("out.jsonl.journal", "ab") as journal:
        journal.write('{"type":"row","text":"我'.encode()[:-1])
    monkeypatch.delenv("KILL_AT")
    assert prefer(*SUFFIX)["made"] == 4
    assert (tmp_path / "calls").read_text().split() == [f"u{n}" for n in range(10)]
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "whole.jsonl").read_bytes()
    assert len(read_jsonl(tmp_path / "out.jsonl.journal")) == 13


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text(max_size=5), min_size=1, max_size=4), st.floats(0, 1))
def test_a_journal_cut_at_any_byte_keeps_its_whole_lines(tmp_path_factory, texts, share):
    path, rows = (
        tmp_path_factory.mktemp("j") / "j",
        [RowLine(str(n), "u", t, "k") for n, t in enumerate(texts)],
    )
    journal = Journal(path)
    for row in rows:
        journal.append(row)
    journal.close()
    path.write_bytes(left := path.read_bytes()[: round(share * path.stat().st_size)])
    journal = Journal(path)
    journal.append(last := RowLine("last", "u", "t", "k"))
    journal.close()
    assert list(Journal(path).rows.values()) == [*rows[: max(0, left.count(b"\n") - 1)], last]


def test_rows_of_other_text_source_or_seed_are_not_used_and_not_lost(prefer, tmp_path):
    prefer(*SUFFIX)
    first = (tmp_path / "out.jsonl").read_bytes()
    for other in (["--source", "RuleMade"], [*SUFFIX, "--source.word", "more"], [*SUFFIX, "--seed", 1]):
        assert prefer(*other)["made"] == 10
        assert not set(first.splitlines()) & set((tmp_path / "out.jsonl").read_bytes().splitlines())
    assert prefer(*SUFFIX)["made"] == 0 and (tmp_path / "out.jsonl").read_bytes() == first
    write_manifest("in.jsonl", [utterance("改过的 text", id="u0"), *utterances(10)[1:]])
    assert prefer(*SUFFIX)["made"] == 1
    assert all(u.rejected.startswith(u.reference) for u in read_utterances("out.jsonl"))


def test_the_first_format_still_opens(prefer, tmp_path):
    """As if the source had since lost one setting and gained another."""
    (tmp_path / "out.jsonl.journal").write_text(
        '{"cs_lightning_preferences":1}\n'
        '{"type":"source","tag":"t","settings":{"class":"RuleMade","job.seed":0,"retired":1}}\n'
        '{"type":"row","key":"e2f83f5de9ad117c00656f7b","id":"u0","text":"kept from before","kind":"loop"}\n'
    )
    assert prefer("--source", "RuleMade")["made"] == 9
    assert read_utterances("out.jsonl")[0].rejected == "kept from before"


def test_given_texts_are_kept_and_checked(prefer):
    rows = utterances(4)
    changes = [{"rejected": "mine"}, {"rejected": rows[1].reference.upper() + "!"}, {"reference": "…"}, {}]
    write_manifest("in.jsonl", [row._replace(**change) for row, change in zip(rows, changes, strict=True)])
    report = prefer(*SUFFIX)
    assert [(row["id"], row["reason"]) for row in report["dropped"]] == [
        ("u1", "same"),
        ("u2", "empty_reference"),
    ]
    assert report["kinds"] == {"given": 1, "other": 1} and read_utterances("out.jsonl")[0].rejected == "mine"


@pytest.mark.parametrize(
    ("data", "output", "message"),
    [
        ("in.jsonl", "in.jsonl", "where the input is read from"),
        ("in.jsonl", "link.jsonl", "where the input is read from"),
        ("out.jsonl", "out.jsonl", "where the input is read from"),
        ("data.yaml", "out.jsonl", "where the input is read from"),
        (".", "manifest.jsonl", "where the input is read from"),
        ("in.jsonl", "notes.jsonl", "not as this command left it"),
        ("in.jsonl", "edited.jsonl", "not as this command left it"),
        ("in.jsonl", "diary.jsonl", "not a journal"),
        ("in.jsonl", "out.csv", r"end its name in \.jsonl"),
        ("one_gpu", "new.jsonl", "no `data:` section|class_path"),
    ],
)
def test_no_other_file_is_overwritten(prefer, tmp_path, data, output, message):
    for name in ("out.jsonl", "edited.jsonl"):
        prefer(*SUFFIX, output=name)
    for name in ("edited.jsonl", "notes.jsonl", "diary.jsonl.journal"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "link.jsonl").symlink_to("in.jsonl")
    (tmp_path / "data.yaml").write_text(
        "data: {class_path: ManifestDataModule, init_args: {train: out.jsonl}}"
    )
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert re.search(message, prefer("--source", "RuleMade", data=data, output=output))
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before


def test_two_jobs_never_share_an_output(prefer):
    with FileLock(".out.jsonl.lock"):
        assert "another process" in prefer(*SUFFIX)


def test_a_config_gives_joined_clips_and_its_own_source(prefer, tmp_path, manifests):
    def side(name):
        return {"class_path": "ManifestDataModule", "init_args": {"train": str(manifests / name)}}

    sides = {"matrix": side("train.jsonl"), "embedded": side("val.jsonl")}
    config = {
        "data": {"class_path": "JoinedDataModule", "init_args": sides},
        "preferences": {"class_path": SUFFIX[1]},
    }
    (tmp_path / "joined.yaml").write_text(yaml.safe_dump(config))
    report = prefer("--source.word", "joined", data="joined.yaml")
    rows = read_utterances("out.jsonl")
    assert len(rows) == report["kept"] > 0
    assert all(len(u.audio) == 2 and u.rejected.startswith(f"{u.reference} joined") for u in rows)


def test_the_plugin_in_the_docs_works(prefer, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/preferences.md").read_text(), re.DOTALL)
    (tmp_path / "my_sources.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    assert prefer("--source", "my_sources.StopsEarly", "--source.least", 0.5)["kept"] == 10
    assert all(u.reference.startswith(u.rejected) for u in read_utterances("out.jsonl"))


def test_the_command_loads_no_torch_for_rules():
    code = "import sys, cs_lightning.commands.preferences; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
