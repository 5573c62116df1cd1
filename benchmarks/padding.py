"""Reused padding against the padded pass: the encoder's speed on 5 s clips, and `Transcriber`'s CER."""

import argparse
import time
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.comparing import machine
from cs_lightning import Transcriber
from cs_lightning.audio.io import load_audio
from cs_lightning.corpora import read_utterances
from cs_lightning.rollout.encoding import encode
from cs_lightning.scoring.comparison import System, compare
from cs_lightning.utterance import SAMPLE_RATE


@torch.no_grad()
def _encoder_seconds(family: Any, clips: list[Any]) -> float:
    laps = []
    for _ in range(3):
        started = time.perf_counter()
        encode(family, clips)[-1].cpu()
        laps.append(time.perf_counter() - started)
    return median(laps) / len(clips)


def run(argv: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser("python -m benchmarks padding", description=__doc__)
    parser.add_argument("--data", required=True, help="a manifest with texts")
    parser.add_argument("--pair", help="of rows that name none")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    options = parser.parse_args(argv)
    rows = read_utterances(options.data, options.pair)
    clips = [np.resize(load_audio(u.audio), 5 * SAMPLE_RATE) for u in rows[:2]]
    sides, systems = {}, []
    for name in ("padded", "reused"):
        transcriber = Transcriber(
            options.model, dtype=getattr(torch, options.dtype), reuse_padding=name == "reused"
        )
        started, family = time.perf_counter(), transcriber.recognizer.family
        systems.append(System(name, {name: [t.prediction() for t in transcriber.transcribe(rows)]}))
        sides[name] = {
            "seconds": time.perf_counter() - started,
            "encoder_seconds": _encoder_seconds(family, clips),
        }
    padded, reused = (system["overall"]["cer"] for system in compare(systems)["systems"])
    return machine(family.device.type) | {
        "model": options.model,
        "clips": len(rows),
        "fell_back": family.template is None,
        "divergence": transcriber.recognizer.padding.divergence,
        "cer": {
            "padded": padded["mean"],
            "reused": reused["mean"],
            "difference": reused["difference_interval"],
        },
        "speedup": {key: seconds / sides["reused"][key] for key, seconds in sides["padded"].items()},
    }
