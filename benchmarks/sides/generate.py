"""Batched `generate` on files sorted by length, or the pipeline, at whichever batch size is fastest."""

import os
from typing import Any

import torch
from transformers import pipeline

from benchmarks.sides import plain_model
from benchmarks.sides.job import JOB, Stopwatch, now, read_wav

watch, plain = Stopwatch(), plain_model.load()
ROWS = sorted(JOB["rows"], key=lambda row: -os.path.getsize(row["audio"]))
GREEDY = {"do_sample": False, "repetition_penalty": 1.0}


def with_generate(size: int) -> dict[str, str]:
    texts = {}
    for start in range(0, len(ROWS), size):
        rows = ROWS[start : start + size]
        decoded = plain.tokenizer.batch_decode(
            plain.generate(rows, plain.inputs(rows), **GREEDY), skip_special_tokens=True
        )
        texts |= {row["id"]: text for row, text in zip(rows, decoded, strict=True)}
    return texts


def with_pipeline(size: int) -> dict[str, str]:
    parts: dict[str, Any] = {
        "tokenizer": plain.tokenizer,
        "feature_extractor": plain.processor.feature_extractor,
    }
    recognise = pipeline("automatic-speech-recognition", plain.model, device=JOB["device"], **parts)
    texts = {}
    for language in sorted(set(map(plain_model.language, ROWS))):
        rows = [row for row in ROWS if plain_model.language(row) == language]
        options = GREEDY | {
            "language": language,
            "task": "transcribe",
            "num_beams": 1,
            "max_new_tokens": JOB["max_new_tokens"],
        }
        outputs = recognise(
            [read_wav(row["audio"]) for row in rows], batch_size=size, generate_kwargs=options
        )
        texts |= {row["id"]: output["text"] for row, output in zip(rows, outputs, strict=True)}
    return texts


def seconds_at(size: int) -> float:
    started = now()
    try:
        transcribe(size)
    except torch.OutOfMemoryError:
        return float("inf")
    return now() - started


transcribe = with_pipeline if JOB.get("pipeline") else with_generate
watch.lap()
best = min(JOB["batch_sizes"], key=seconds_at)
watch.lap()
for _ in range(JOB["repeats"]):
    texts = transcribe(best)
    watch.lap()
watch.report(batch_size=best, texts=[texts[row["id"]].strip() for row in JOB["rows"]])
