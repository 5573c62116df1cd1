"""Test CER for equal training time: `fit --config whisper.yaml`, and a `Seq2SeqTrainer` script whose rate and
batch are tuned on the validation set. Each point is a whole run, with a schedule that ends with its time.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.adapt_arms import Arms
from benchmarks.comparing import machine
from cs_lightning.run_plan import automatic_precision
from cs_lightning.scoring.comparison import System, compare
from cs_lightning.scoring.scores import score

SHORTER = {"ours": (1 / 5, 1 / 3), "script": (1 / 3,)}  # Shares of the time, run with the first seed.
LABELS = {"script": "Seq2SeqTrainer script", "ours": "cs-lightning"}


def _options(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks adapt", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with train.jsonl, val.jsonl and test.jsonl")
    add("--pair", help="of rows that name none")
    add("--model", default="openai/whisper-tiny")
    add("--minutes", type=float, default=4.0)
    add("--seeds", type=int, default=3)
    add("--rate", type=float, default=1e-4, help="where the script's tuning starts")
    add("--batch", type=int, default=8, help="where the script's tuning starts")
    add("--max-trials", type=int, default=10, help="the most runs that its tuning may take")
    add("--replay", help="also run ours with this replay data")
    add("--retain", nargs="+", default=[], help="other test sets, to measure forgetting with the first seed")
    add("--output", type=Path, default=Path("runs/adapt"), help="keeps the runs, so that it can resume")
    return parser.parse_args(argv)


def _tune(arms: Arms, options: argparse.Namespace) -> dict[tuple[float, int], float]:
    """Halve or double the rate while that helps on validation, and then the batch."""
    tried: dict[tuple[float, int], float] = {}

    def is_best(rate: float, batch: int) -> bool:
        if batch < 1 or (rate, batch) in tried or len(tried) >= options.max_trials:
            return False
        arm = arms.script(options.minutes, 0, rate, batch)
        tried[rate, batch] = score(arms.predictions(arm, "val"))["overall"]["cer"]
        return min(tried, key=tried.__getitem__) == (rate, batch)

    is_best(rate := options.rate, batch := options.batch)
    for rate_step, batch_step in ((2, 1), (0.5, 1), (1, 0.5), (1, 2)):
        while is_best(rate * rate_step, int(batch * batch_step)):
            rate, batch = rate * rate_step, int(batch * batch_step)
    return tried


def _point(arms: Arms, seeds: list[dict[str, Any]]) -> dict[str, Any]:
    runs = {str(arm["folder"]): arms.predictions(arm, "test") for arm in seeds}
    overall, seconds = (
        compare([System("", runs)])["systems"][0]["overall"],
        fmean(a["seconds"] for a in seeds),
    )
    return {
        "minutes": seconds / 60,
        "clips_per_second": fmean(arm["clips"] for arm in seeds) / (seconds or 1),
        **{rate: overall[rate]["mean"] for rate in ("cer", "wer", "pier")},
        "cer_interval": overall["cer"]["interval"],
        "cer_of_seeds": [score(run)["overall"]["cer"] for run in runs.values()],
        "looped": fmean(p.looped for run in runs.values() for p in run),
    }


def plot(curves: dict[str, list[dict[str, Any]]], title: str) -> Figure:
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for (side, label), colour in zip(LABELS.items(), ("0.45", "tab:blue"), strict=True):
        minutes, points = [point["minutes"] for point in curves[side]], curves[side]
        axes.plot(minutes, [100 * point["cer"] for point in points], "o-", color=colour, label=label)
        low, high = ([100 * point["cer_interval"][end] for point in points] for end in (0, 1))
        axes.fill_between(minutes, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel="Minutes of training", ylabel="Test CER %, with 95% intervals")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def run(argv: list[str]) -> dict[str, Any]:
    options = _options(argv)
    arms, minutes = Arms(options), options.minutes
    tried = _tune(arms, options)
    best = min(tried, key=tried.__getitem__)
    train = {"ours": arms.ours, "script": lambda minutes, seed: arms.script(minutes, seed, *best)}
    full = {side: [train[side](minutes, seed) for seed in range(options.seeds)] for side in LABELS}
    curves = {
        side: [
            *(_point(arms, [train[side](share * minutes, 0)]) for share in SHORTER[side]),
            _point(arms, full[side]),
        ]
        for side in LABELS
    }
    systems = [
        System(side, {str(a["folder"]): arms.predictions(a, "test") for a in full[side]}) for side in LABELS
    ]
    ours, script = curves["ours"][-1], curves["script"][-1]
    reached = [point["minutes"] for point in curves["ours"] if point["cer"] <= script["cer"]]
    first = {"untrained": arms.untrained()} | {side: seeds[0] for side, seeds in full.items()}
    if options.replay:
        first["ours_with_replay"] = arms.ours(minutes, 0, replay=True)
    figures = {
        "model": options.model,
        "precision": automatic_precision("auto"),
        "script_val_cer": {f"rate {rate:g}, batch {batch}": cer for (rate, batch), cer in tried.items()},
        **curves,
        "cer_ratio": ours["cer"] / script["cer"],
        "cer_difference_interval": compare(systems)["systems"][1]["overall"]["cer"]["difference_interval"],
        "pier_ratio": ours["pier"] / script["pier"] if script["pier"] else None,
        "clips_ratio": ours["clips_per_second"] / script["clips_per_second"],
        "share_of_time_to_script_cer": min(reached) / script["minutes"] if reached else None,
        "cer_of_first_seed": {
            name: {side: score(arms.predictions(arm, name))["overall"]["cer"] for side, arm in first.items()}
            for name in ("test", *options.retain)
        },
    }
    untrained = 100 * figures["cer_of_first_seed"]["test"]["untrained"]
    title = f"{Path(options.model).name} on {options.data.resolve().name}: {untrained:.0f}% untrained"
    plot(curves, title).savefig(options.output / "adapt.png", dpi=130)
    return machine(arms.device) | figures
