"""Training curves from a run's CSV logs, as coordinates for small SVG charts."""

import csv
import math
import re
from typing import NamedTuple

import numpy as np

from cs_lightning.errors import UserError
from cs_lightning.formats.run_dir import RunDir

Logs = dict[str, dict[float, float]]

WIDTH, HEIGHT = 240, 100
_MAX_POINTS = 240
# val/cer/cmn-eng and val/cer/eng. A reward's name can look like a language, as in train/reward/cer.
_PER_PAIR = re.compile(r"[^/]+/(?!reward/).+/[a-z]{3}(-[a-z]{3})?")
_STAGES = ("val", "train", "refine", "replay")
# Not validate/… or test/…, whose steps do not count updates.
_LOGGED_BY_FIT = re.compile(rf"({'|'.join(_STAGES)})[/_]")
_FIRST = (
    "val/cer",
    "replay/cer",
    "val/mer",
    "train/reward",
    "train/accuracy",
    "train/margin",
    "train/loss",
    "train/kl",
)


class Chart(NamedTuple):
    """`lines` holds each column's points, in a box of `WIDTH` by `HEIGHT` that spans the two ranges."""

    title: str
    lines: dict[str, list[tuple[float, float]]]
    steps: tuple[float, float]
    values: tuple[float, float]


def read_logs(run: RunDir) -> Logs:
    """Each column's value by step. A resumed run's rows replace earlier ones for the same step."""
    logs: Logs = {}
    for path in run.metrics_files():
        with path.open(encoding="utf-8", newline="") as file:
            rows = csv.DictReader(file, restval="")
            try:
                names = list(filter(_LOGGED_BY_FIT.match, rows.fieldnames or ()))
                for row in rows:
                    for name in names:
                        if row[name] and math.isfinite(value := float(row[name])):
                            logs.setdefault(name, {})[float(row.get("step", ""))] = value
            except (ValueError, csv.Error) as error:
                raise UserError(f"{path}:{rows.line_num}: {error}; fix or remove that row.") from None
    return logs


def _chart(title: str, columns: Logs) -> Chart:
    series = {}
    for name, values in columns.items():
        points = np.array(sorted(values.items()))
        series[name] = np.array(
            [run.mean(axis=0) for run in np.array_split(points, min(len(points), _MAX_POINTS))]
        )
    everything = np.concatenate(list(series.values()))
    low, high = everything.min(axis=0), everything.max(axis=0)
    lines = {}
    for name, points in series.items():
        shares = np.divide(points - low, high - low, out=np.full(points.shape, 0.5), where=high > low)
        lines[name] = [(round(x * WIDTH, 1), round((1 - y) * HEIGHT, 1)) for x, y in shares.tolist()]
    return Chart(title, lines, (low[0], high[0]), (low[1], high[1]))


def charts(logs: Logs) -> list[Chart]:
    """A chart for each overall figure, the main ones first. A second pass shares the chart of the first."""
    grouped: dict[str, Logs] = {title: {} for title in _FIRST if title in logs}
    for stage in _STAGES:
        for name in sorted(logs):
            if name.startswith(stage) and not _PER_PAIR.fullmatch(name):
                grouped.setdefault(re.sub("^refine/", "train/", name), {})[name] = logs[name]
    return [_chart(title, columns) for title, columns in grouped.items()]
