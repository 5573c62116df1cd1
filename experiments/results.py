"""A study's table and plots, from its runs' test predictions and logs."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cs_lightning.prediction_files import read_predictions
from cs_lightning.scoring.comparison import System, compare
from cs_lightning.scoring.layout import TITLES
from experiments.running import predictions
from experiments.studies import Run

SHOWN = {"whisper": ("cer", "mer", "pier"), "audio_llm": ("cer", "translation", "omission", "shr")}


def write_results(study: str, folder: Path, runs: list[Run]) -> str:
    """Write `STUDY.md` and `STUDY.png` beside the study's folder, and curves where there are any."""
    arms: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.label:
            arms[run.label].append(run)
    systems = [
        System(label, {run.folder: read_predictions(predictions(folder, run)) for run in seeds})
        for label, seeds in arms.items()
    ]
    results = compare(systems)["systems"]
    (folder.parent / f"{study}.md").write_text(table := _table(results, SHOWN[study]))
    _bars(results, SHOWN[study]).savefig(folder.parent / f"{study}.png", dpi=110)
    if study == "audio_llm":
        _curves(folder, arms, SHOWN[study][1:]).savefig(folder.parent / f"{study}_curves.png", dpi=110)
    return table


def _table(results: list[dict[str, Any]], rates: tuple[str, ...]) -> str:
    def cell(figure: dict[str, Any]) -> str:
        spread = "" if figure["deviation"] is None else f" ± {100 * figure['deviation']:.1f}"
        return f"{100 * figure['mean']:.1f}{spread}"

    def change(figure: dict[str, Any]) -> str:
        if "difference" not in figure:
            return ""
        low, high = figure["difference_interval"]
        return f"{100 * figure['difference']:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"

    rows = [["%", *(TITLES[rate] for rate in rates), "Change in CER"], ["---"] + ["--:"] * (len(rates) + 1)]
    for result in results:
        overall = result["overall"]
        rows.append([result["name"], *(cell(overall[rate]) for rate in rates), change(overall["cer"])])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _bars(results: list[dict[str, Any]], rates: tuple[str, ...]) -> Figure:
    figure = Figure((11, 1.1 + 0.33 * len(results)), layout="constrained")
    for axes, rate in zip(figure.subplots(1, len(rates), sharey=True), rates, strict=True):
        means = 100 * np.array([result["overall"][rate]["mean"] for result in results])
        bounds = 100 * np.array([result["overall"][rate]["interval"] for result in results])
        colours = ["0.6"] + ["tab:blue"] * (len(results) - 1)
        axes.barh([result["name"] for result in results], means, xerr=abs(bounds.T - means), color=colours)
        axes.set(title=f"{TITLES[rate]} %", ylim=(len(results) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Test set, mean of the seeds. Lines are 95% intervals over the test set.", size="small")
    return figure


def _curves(folder: Path, arms: dict[str, list[Run]], rates: tuple[str, ...]) -> Figure:
    figure = Figure((11, 3.6), layout="constrained")
    for axes, rate in zip(figure.subplots(1, len(rates), sharey=True), rates, strict=True):
        for label, seeds in list(arms.items())[1:]:
            values = defaultdict(list)
            for run in seeds:
                own = {}
                for path in sorted((folder / run.folder).glob("logs/*/metrics.csv")):
                    rows = csv.DictReader(path.read_text().splitlines())
                    own |= {
                        int(row["step"]): float(row[f"val/{rate}"]) for row in rows if row.get(f"val/{rate}")
                    }
                for step, value in own.items():
                    values[step].append(100 * value)
            axes.plot(list(values), [np.mean(seen) for seen in values.values()], marker=".", label=label)
        axes.set(title=f"{TITLES[rate]} %, validation", xlabel="Updates")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
