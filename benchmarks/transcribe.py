"""Seconds to transcribe a set of files: ours through `Transcriber`, batched `generate` at its best batch size
and, for Whisper, transformers' pipeline. All decode greedily with the same prompt and token limit.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.comparing import machine, run_side
from cs_lightning.instructions import Instructions


def run(argv: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser("python -m benchmarks transcribe", description=__doc__)
    workloads.add_options(parser)
    parser.add_argument("--clips", type=int, help="default: 256 on a GPU, 16 on a CPU")
    parser.add_argument("--repeats", type=int, default=3, help="timed passes, after one to warm up")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job: dict[str, Any] = workloads.make_model(folder / "model", options.shape)
        on_gpu = job["device"] == "cuda"
        rows = workloads.make_rows(
            folder, options.shape, options.clips or (256 if on_gpu else 16), options.ragged
        )
        job |= {
            "rows": rows,
            "manifest": workloads.write_rows(folder / "rows.jsonl", rows),
            "instruction": Instructions(tagged=False).evaluation(workloads.PAIR).instruction,
            "max_new_tokens": 48,
            "repeats": options.repeats,
            "batch_sizes": [16, 32, 64, 128] if on_gpu else [1, 4, 16],
        }
        sides = {"ours": run_side("transcriber", job, folder), "plain": run_side("generate", job, folder)}
        if options.shape == "whisper":
            sides["pipeline"] = run_side("generate", job | {"pipeline": True}, folder)
    texts = {name: side.pop("texts") for name, side in sides.items()}
    figures: dict[str, float] = {}
    for name in list(sides)[1:]:
        figures[f"speedup_over_{name}"] = (
            sides[name]["seconds"]["median"] / sides["ours"]["seconds"]["median"]
        )
        figures[f"same_text_as_{name}"] = sum(map(str.__eq__, texts["ours"], texts[name])) / len(rows)
    work = {"shape": options.shape, "ragged": options.ragged, "clips": len(rows)}
    return work | machine(job["device"]) | sides | figures
