"""The benchmarks that train, on a tiny model. Their figures are checked for sense, never for speed."""

import pytest

from benchmarks import adapt
from cs_lightning.corpora import read_utterances, write_manifest


@pytest.mark.slow
def test_adapt_tunes_the_script_and_tests_both_sides(tiny, manifests, replay, tmp_path):
    for name, file in (
        ("train", manifests / "train.jsonl"),
        ("val", manifests / "val.jsonl"),
        ("test", replay),
    ):
        write_manifest(tmp_path / f"{name}.jsonl", list(read_utterances(file))[:4])
    options = [
        "--data",
        tmp_path,
        "--model",
        tiny("whisper"),
        "--output",
        tmp_path / "runs",
        "--minutes",
        0.05,
    ]
    options += ["--seeds", 1, "--rate", 1e-3, "--batch", 2, "--max-trials", 2]
    figures = adapt.run(list(map(str, options)))

    assert list(figures["script_val_cer"]) == ["rate 0.001, batch 2", "rate 0.002, batch 2"]
    assert figures["cer_ratio"] == figures["ours"][-1]["cer"] / figures["script"][-1]["cer"]
    assert all(point["clips_per_second"] > 0 for side in ("ours", "script") for point in figures[side])
    assert (tmp_path / "runs" / "adapt.png").stat().st_size > 10_000
    assert adapt.run(list(map(str, options))) == figures
