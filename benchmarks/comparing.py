"""Running each side in its own process, and setting their figures beside each other."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).parents[1]


def launch(side: str, job: dict[str, Any], folder: Path, python: str = sys.executable) -> dict[str, Any]:
    """Run a side on a job, and read what it reports."""
    print(f"Running {side}…", file=sys.stderr)
    path, output = folder / "job.json", folder / f"{side}.json"
    path.write_text(json.dumps(job | {"output": str(output), "launched": time.time(), "folder": str(folder)}))
    done = subprocess.run(
        [python, "-m", f"benchmarks.sides.{side}"],
        env=os.environ | {"BENCHMARK_JOB": str(path), "PYTHONPATH": str(ROOT)},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{side} failed:\n{done.stdout[-3000:]}")
    return json.loads(output.read_text())


def run_side(side: str, job: dict[str, Any], folder: Path, python: str = sys.executable) -> dict[str, Any]:
    """The first timed unit warms up, with any compiling and graph capture, and is reported apart."""
    figures = launch(side, job, folder, python)
    first, *seconds = figures.pop("seconds")
    spread = {
        "median": statistics.median(seconds),
        "mean": statistics.mean(seconds),
        "min": min(seconds),
        "max": max(seconds),
    }
    return {"seconds": spread, "warm_up_seconds": first} | figures


def machine(device: str) -> dict[str, object]:
    name = (
        torch.cuda.get_device_name() if device == "cuda" else f"{os.cpu_count()} {platform.machine()} cores"
    )
    return {"hardware": name} | {package: version(package) for package in ("torch", "transformers")}
