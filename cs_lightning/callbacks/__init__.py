"""Callbacks. They watch a run, and write its files."""

from cs_lightning.callbacks.checkpoints import Checkpoints
from cs_lightning.callbacks.collapse import CollapseGuard
from cs_lightning.callbacks.predictions import Predictions
from cs_lightning.callbacks.progress import Progress
from cs_lightning.callbacks.rates import ErrorRates, FailureModes
from cs_lightning.callbacks.report import Report
from cs_lightning.callbacks.start_checks import StartChecks
from cs_lightning.callbacks.summary import Summary

__all__ = [
    "Checkpoints",
    "CollapseGuard",
    "ErrorRates",
    "FailureModes",
    "Predictions",
    "Progress",
    "Report",
    "StartChecks",
    "Summary",
]
