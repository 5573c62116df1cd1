"""Stopping a run that can no longer learn."""

from collections.abc import Iterable

from cs_lightning.callbacks.base import SpeechCallback
from cs_lightning.errors import UserError
from cs_lightning.prediction import Prediction
from cs_lightning.support.distributed import gather
from cs_lightning.text.failures import has_loop
from cs_lightning.text.normalize import characters
from cs_lightning.utterance import REPLAY

_REMEDY = "Start again in another folder with a lower model.learning_rate."


class CollapseGuard(SpeechCallback):
    """Stops `fit`, with the reason, when the output is empty or looping throughout, or updates keep failing.

    Args:
        patience: Training batches in a row that must be bad.
        share: The share of outputs that must be empty or looping.
    """

    def __init__(self, patience: int = 10, share: float = 0.95) -> None:
        self.patience, self.share = patience, share
        self._collapsed = self._skipped = 0
        self._was_healthy = False

    def _degenerate(self, transcripts: Iterable[str]) -> float:
        own = [not characters(text) or has_loop(text) for text in transcripts]
        flags = [flag for share in gather(own) for flag in share]
        return sum(flags) / max(1, len(flags))

    def on_train_batch_end(self, *_: object) -> None:
        groups = [group for groups in self.module.rollouts.values() for group in groups if group.counted]
        bad = self._degenerate(completion.transcript for group in groups for completion in group.completions)
        self._collapsed = self._collapsed + 1 if bad >= self.share else 0
        self._skipped = self._skipped + 1 if self.module.latest.get("train/skipped_updates") == 1 else 0
        if self._collapsed >= self.patience:
            raise UserError(
                f"the policy has collapsed: its samples were empty or looping for {self.patience} batches. "
                + _REMEDY
            )
        if self._skipped >= self.patience:
            raise UserError(
                f"the loss or gradient was not finite for {self.patience} batches, which changed no weight. "
                + _REMEDY
            )

    def evaluated(self, name: str, predictions: list[Prediction]) -> None:
        if self.stage != "fit" or name == REPLAY:
            return
        bad = self._degenerate(prediction.hypothesis for prediction in predictions if prediction.reference)
        # A model that starts out like this may yet learn.
        if bad >= self.share and self._was_healthy:
            raise UserError(
                f"the policy has collapsed: {bad:.0%} of validation is empty or looping. {_REMEDY}"
            )
        self._was_healthy |= bad < 0.5
