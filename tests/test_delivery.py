"""The package works from a wheel and from a git URL, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launching import ROOT, finish, start
from tests.run_files import logged

SHORT = [
    "--trainer.max_steps",
    2,
    "--data.batch_size",
    1,
    "--trainer.limit_val_batches",
    1,
    "--data.eval_batch_size",
    1,
]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    pip, site = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "site"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, package], check=True
    )
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    def files(root):
        return {path.relative_to(root) for path in root.rglob("*.*") if "__pycache__" not in path.parts}

    assert finish(start("-c", "import cs_lightning; print(cs_lightning.__file__)", **outside)).startswith(
        str(site)
    )
    assert files(site / "cs_lightning") == files(ROOT / "cs_lightning")
    assert sum(path.stat().st_size for path in (site / "cs_lightning/demo_corpus").rglob("*.*")) < 3e6
    output = finish(
        start(
            site / "bin/cs-lightning",
            "fit",
            "--config",
            "grpo_twopass.yaml",
            "--config",
            "demo.yaml",
            *SHORT,
            **outside,
        )
    )
    run = Path(tmp_path, "runs/grpo_twopass-demo")
    assert list(logged(run, "val/cer")) == [0, 2] and (run / "report.html").exists()
    assert "before (step-000000)" in output and "Warning" not in output


def test_the_demos_splits_share_no_frame_and_no_voice():
    from cs_lightning.corpora import read_utterances
    from cs_lightning.datamodules.demo import DEMO_CORPUS

    def frame(utterance):
        text = utterance.reference
        for start_at, end in reversed(utterance.embedded):
            text = text[:start_at] + text[end:]
        return text

    splits = [read_utterances(DEMO_CORPUS / f"{split}.jsonl") for split in ("train", "val", "test")]
    for feature in (frame, lambda utterance: utterance.speaker):
        sets = [set(map(feature, split)) for split in splits]
        assert len(set.union(*sets)) == sum(map(len, sets))
