"""Direct preference optimisation against mimicked failures (arXiv 2605.23975)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from cs_lightning.errors import UserError
from cs_lightning.families import Audio
from cs_lightning.instructions import InstructionPool, Instructions
from cs_lightning.modules.base import SpeechModule
from cs_lightning.modules.groups import Group, MicroBatch
from cs_lightning.modules.losses import cross_entropy, dpo_margins
from cs_lightning.support.checks import require_range
from cs_lightning.utterance import Batch


class DPOModule(SpeechModule):
    """Prefers each reference to its `rejected` text. The two share one prompt pass and their common start.

    Args:
        dpo_beta: How strongly the model is held to the frozen policy.
        sft_weight: The weight of an added cross-entropy on the reference, averaged over tokens.
    """

    needs_frozen_policy = True
    monitor = "val/mer"

    def __init__(self, dpo_beta: float = 0.1, sft_weight: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_range("model", 0, dpo_beta=dpo_beta, sft_weight=sft_weight)
        self.dpo_beta, self.sft_weight = dpo_beta, sft_weight
        self._frozen_scores: dict[tuple[str, ...], list[float]] = {}

    def default_instructions(self) -> Instructions:
        return InstructionPool()

    def train_on(self, batch: Batch, audio: Sequence[Audio]) -> None:
        groups = []
        for utterance, clip in zip(batch.utterances, audio, strict=True):
            if utterance.rejected is None:
                raise UserError(
                    f'{utterance.id} has no "rejected" text; set `preferences` in the config, '
                    "or run `cs-lightning preferences` first."
                )
            groups.append(
                self.given_group(utterance, clip, [utterance.reference, utterance.rejected], not batch.filler)
            )
        pairs, _ = self.totals(groups)
        _, chosen_tokens = self.totals(
            [replace(group, completions=group.completions[:1]) for group in groups]
        )
        parts = [(part, self._frozen(part)) for part in self.micro_batches(groups)]

        def loss(scored: tuple[MicroBatch, Tensor]) -> Tensor:
            part, frozen = scored
            log_probs = part.score(self.family).sum(-1)
            margins = dpo_margins(log_probs, frozen, self.dpo_beta)
            chosen, rejected = log_probs.unbind(1)
            figures = {
                "margin": margins,
                "accuracy": margins > 0,
                "chosen_log_prob": chosen,
                "rejected_log_prob": rejected,
            }
            for name, values in figures.items():
                self.accumulator.add(f"train/{name}", (values * part.weights).sum(), part.count)
            preference = (-logsigmoid(margins) / pairs * part.weights).sum()
            return preference + cross_entropy(self.sft_weight * chosen, part.weights, chosen_tokens)

        self.update(parts, loss)

    @torch.no_grad()
    def _frozen(self, part: MicroBatch) -> Tensor:
        """An utterance keeps its prompt from epoch to epoch, so the frozen policy scores it only once."""

        def key(group: Group) -> tuple[str, ...]:
            padding = "reused" if self.family.template else "computed"
            return group.utterance.id, padding, *(completion.raw for completion in group.completions)

        if any(key(group) not in self._frozen_scores for group in part.groups):
            # Scored alone on a CPU, a pair gets the same bits when a resumed run meets it in another batch.
            alone = self.device.type == "cpu"
            with self.tuning.frozen_policy(self.family) as frozen_policy:
                for piece in [MicroBatch([group], self.device) for group in part.groups] if alone else [part]:
                    scores = piece.score(frozen_policy).sum(-1).tolist()
                    self._frozen_scores.update(zip(map(key, piece.groups), scores, strict=True))
        return torch.tensor([self._frozen_scores[key(group)] for group in part.groups], device=self.device)
