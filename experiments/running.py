"""Handing runs to the command line."""

import contextlib
import sys
import time
from pathlib import Path

from cs_lightning.commands import main
from experiments.studies import Run


def execute(folder: Path, run: Run) -> None:
    """Train and test in the study's folder. What is already done is left as it is."""
    started, home = time.monotonic(), folder / run.folder
    commands = ["fit"] * run.trains + ["test"] * bool(run.label and not predictions(folder, run).exists())
    home.mkdir(parents=True, exist_ok=True)
    with (home / "output.txt").open("a") as log, contextlib.chdir(folder):
        for command in commands:
            with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
                status = main([command, *run.arguments, "--trainer.default_root_dir", run.folder])
            if status:
                raise RuntimeError(f"{command} failed; see {home / 'output.txt'}")
    # A finished run needs no optimizer, and dozens of them would take many gigabytes.
    for path in home.glob("checkpoints/*/optimizer-*"):
        path.unlink()
    print(f"{folder.name}/{run.folder}: {time.monotonic() - started:.0f} s", file=sys.stderr)


def predictions(folder: Path, run: Run) -> Path:
    return folder / run.folder / "predictions" / "test-test.jsonl"
