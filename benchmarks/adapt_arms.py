"""Training and testing one arm of `adapt`, each in its own folder. What is done is not done again."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks.comparing import launch
from cs_lightning.corpora import read_utterances
from cs_lightning.formats.run_dir import RunDir
from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import read_predictions
from cs_lightning.run_plan import automatic_precision
from cs_lightning.saving.checkpoint import checkpoints
from cs_lightning.saving.pretrained import load_family, resolve_model
from cs_lightning.saving.run_config import read_config


class Arms:
    """Every model is decoded by `whisper.yaml`'s `validate` and `test`: padded, with loops decoded again."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.root = options, options.output.resolve()
        self.data = {name: str(options.data.resolve() / f"{name}.jsonl") for name in ("train", "val", "test")}
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        pair = read_utterances(self.data["train"], options.pair)[0].pair
        self.language = load_family(resolve_model(options.model)).language(pair)

    def _command(self, name: str, folder: Path, pretrained: str, *more: object) -> None:
        words = [name, "--config", "whisper.yaml", "--model.pretrained", pretrained]
        words += ["--trainer.default_root_dir", folder, "--data.train", self.data["train"]]
        words += ["--data.val", self.data["val"], "--data.pair", self.options.pair or "null", *more]
        print(f"{name} {folder.relative_to(self.root)}…", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "output.txt").open("a") as log:
            command = [sys.executable, "-m", "cs_lightning", *map(str, words)]
            if subprocess.run(command, stdout=log, stderr=subprocess.STDOUT).returncode:
                raise SystemExit(f"{name} failed; see {log.name}")

    def ours(self, minutes: float, seed: int, replay: bool = False) -> dict[str, Any]:
        run = RunDir(self.root / f"ours{'-replay' * replay}-{minutes:.3g}min-seed{seed}")
        if not run.finished.exists():
            more = [
                "--trainer.max_time",
                json.dumps({"seconds": round(60 * minutes)}),
                "--seed_everything",
                seed,
            ]
            self._command(
                "fit", run.root, self.options.model, *more, *["--data.replay", self.options.replay] * replay
            )
        position = checkpoints(run.root)[-1].state.position
        batch = read_config(run)["data"]["init_args"]["batch_size"]
        return {
            "model": str(run),
            "folder": run.root,
            "seconds": position.seconds,
            "clips": position.batches * batch,
        }

    def script(self, minutes: float, seed: int, rate: float, batch: int) -> dict[str, Any]:
        folder = self.root / f"script-{minutes:.3g}min-rate{rate:g}-batch{batch}-seed{seed}"
        if not (folder / "seq2seq.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            job = {"model": self.options.model, "train": self.data["train"], "pair": self.options.pair}
            job |= {
                "language": self.language,
                "seconds": 60 * minutes,
                "rate": rate,
                "batch": batch,
                "seed": seed,
            }
            launch(
                "seq2seq",
                job | {"device": self.device, "bfloat16": "bf16" in automatic_precision("auto")},
                folder,
            )
        return {"model": str(folder / "model"), "folder": folder} | json.loads(
            (folder / "seq2seq.json").read_text()
        )

    def untrained(self) -> dict[str, Any]:
        return {"model": self.options.model, "folder": self.root / "untrained", "seconds": 0.0, "clips": 0}

    def predictions(self, arm: dict[str, Any], name: str) -> list[Prediction]:
        """`name` is "val", "test" or the path of another test set."""
        run, stage = RunDir(arm["folder"] / "scores"), "validate" if name == "val" else "test"
        if not (file := run.evaluation(stage, name)).exists():
            sets = json.dumps({name: self.data.get(name, name)})
            self._command(stage, run.root, arm["model"], "--data.test", sets)
        return read_predictions(file)
