"""Scoring speed against jiwer, on generated Mandarin-English or on a predictions file repeated.

All figures come from one run. Times are CPU seconds, except the commands', which are wall seconds.
"""

import argparse
import gc
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import accumulate, cycle, islice
from pathlib import Path
from string import ascii_lowercase

import jiwer

from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import read_predictions, write_predictions
from cs_lightning.scoring.scores import score
from cs_lightning.text.edits import edit_counts
from cs_lightning.text.normalize import units
from cs_lightning.text.pairs import Pair

SMALL_FILE = 1321  # As many rows as CS-FLEURS has of read Mandarin-English.
HOUR = 330  # Utterances of 11 s.


def generated(count: int, seed: int = 0) -> list[Prediction]:
    """Distinct utterances of about 30 units and 70 letters, with slips, translations and omissions."""
    generator = random.Random(seed)
    common = [bytes([row, cell]).decode("gb2312") for row in range(0xB0, 0xD7) for cell in range(0xA1, 0xFF)]
    han = generator.sample(common, 3000)
    latin = [
        f" {''.join(generator.choices(ascii_lowercase, k=generator.randint(2, 9)))} " for _ in range(3000)
    ]
    zipf = list(accumulate(1 / rank for rank in range(10, 3010)))

    def draw(vocabulary: list[str], size: int) -> list[str]:
        return generator.choices(vocabulary, cum_weights=zipf, k=size)

    predictions = []
    for number in range(count):
        said: list[str] = []
        written: list[str] = []
        fate = generator.choices(["kept", "translated", "omitted"], [78, 20, 2])[0]
        for _ in range(generator.randint(2, 6)):
            chinese, english = draw(han, generator.randint(1, 9)), draw(latin, generator.randint(1, 4))
            said += [*chinese, *english, generator.choice(["", "", "，"])]
            answers = {"kept": english, "translated": draw(han, 2 * len(english)), "omitted": []}
            written += [*chinese, *answers[fate]]
        written = [draw(han, 1)[0] if generator.random() < 0.08 else unit for unit in written]
        reference, hypothesis = (" ".join("".join(parts).split()) + "。" for parts in (said, written))
        predictions.append(Prediction(f"u{number:07}", Pair("cmn", "eng"), reference, hypothesis))
    return predictions


def _best(work: Callable[[], object], repeats: int, clock: Callable[[], float] = time.process_time) -> float:
    times = []
    for _ in range(repeats):
        gc.collect()
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def _command(name: str, predictions: list[Prediction], repeats: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.jsonl")
        write_predictions(path, predictions)
        command = [sys.executable, "-m", "cs_lightning", name, str(path)]
        command += ["--output", str(path.with_suffix(".html"))] if name == "report" else []
        return _best(
            lambda: subprocess.run(command, check=True, capture_output=True), repeats, time.perf_counter
        )


def _against_jiwer(predictions: list[Prediction], repeats: int) -> dict[str, float]:
    sides = [[units(getattr(p, side)) for p in predictions] for side in ("reference", "hypothesis")]
    letters = [[text.characters for text in side] for side in sides]
    sentences = [[" ".join(text.words) for text in side] for side in sides]
    del sides

    def peer() -> tuple[float, ...]:
        return jiwer.cer(letters[0], letters[1]), jiwer.wer(sentences[0], sentences[1])

    def rate(counts: list[tuple[int, int, int, int]]) -> float:
        *edits, length = map(sum, zip(*counts, strict=True))
        return sum(edits) / length

    def ours() -> tuple[float, ...]:
        words = [edit_counts(a.split(), b.split()) for a, b in zip(*sentences, strict=True)]
        return rate(list(map(edit_counts, *letters))), rate(words)

    overall = score(predictions)["overall"]
    if not peer() == ours() == (overall["cer"], overall["wer"]):
        raise RuntimeError("jiwer and cs-lightning disagree, so their times cannot be compared.")
    theirs, two, everything = (_best(work, repeats) for work in (peer, ours, lambda: score(predictions)))
    return {
        "jiwer_cer_wer_seconds": theirs,
        "cer_wer_seconds": two,
        "cer_wer_speedup": theirs / two,
        # From raw text: normalising, every rate, the failure modes and all intervals.
        "everything_seconds": everything,
        "everything_speedup": theirs / everything,
    }


def run(argv: list[str]) -> dict:
    parser = argparse.ArgumentParser("python -m benchmarks score", description=__doc__)
    parser.add_argument("--utterances", type=int, default=100_000)
    parser.add_argument("--predictions", help="repeat this file's rows in place of generated ones")
    parser.add_argument("--repeats", type=int, default=3, help="each time is the best of this many")
    options = parser.parse_args(argv)
    size, repeats = options.utterances, options.repeats
    source = read_predictions(options.predictions) if options.predictions else generated(size)
    rows = [p._replace(id=f"u{n:07}") for n, p in enumerate(islice(cycle(source), max(size, SMALL_FILE)))]
    reference, hypothesis = (
        " ".join(getattr(p, side) for p in rows[:HOUR]) for side in ("reference", "hypothesis")
    )
    tenth, whole = (_command("score", rows[:count], repeats) for count in (size // 10, size))
    figures = _against_jiwer(rows[:size], repeats)
    return {
        "utterances": size,
        **figures,
        "everything_growth_for_10x": figures["everything_seconds"]
        / _best(lambda: score(rows[: size // 10]), repeats),
        f"command_{SMALL_FILE}_rows_seconds": _command("score", rows[:SMALL_FILE], repeats),
        "command_seconds": whole,
        "command_growth_for_10x": whole / tenth,
        "command_hour_seconds": _command(
            "score", [Prediction("hour", rows[0].pair, reference, hypothesis)], repeats
        ),
        "report_seconds": _command("report", rows[:size], 1),
    }
