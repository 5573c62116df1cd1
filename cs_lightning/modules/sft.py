"""Supervised fine-tuning."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from cs_lightning.families import Audio
from cs_lightning.modules.base import SpeechModule
from cs_lightning.modules.groups import Group, MicroBatch
from cs_lightning.utterance import Batch


class SFTModule(SpeechModule):
    """Cross-entropy on the reference and its end token, averaged over all such tokens of an update."""

    def groups(self, batch: Batch, audio: Sequence[Audio]) -> list[Group]:
        return self.reference_groups(batch, audio)

    def train_on(self, batch: Batch, audio: Sequence[Audio]) -> None:
        groups = self.groups(batch, audio)
        _, tokens = self.totals(groups)
        self.update(self.micro_batches(groups), partial(self.loss, tokens))

    def loss(self, tokens: int, part: MicroBatch) -> Tensor:
        return self.reference_loss(tokens, part)
