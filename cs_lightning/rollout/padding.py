"""Reusing a model's padding only while that gives what the padded pass gives."""

import logging
import math
from collections.abc import Callable, Sequence
from statistics import fmean

import torch
from torch import Tensor

from cs_lightning.families import Prompt
from cs_lightning.families.padding import Template
from cs_lightning.instructions import Request
from cs_lightning.rollout.encoding import encode
from cs_lightning.rollout.generation import TokenGenerator
from cs_lightning.rollout.packing import PackedRow
from cs_lightning.support.distributed import gather
from cs_lightning.utterance import SAMPLE_RATE, Waveform

logger = logging.getLogger(__name__)

MAX_DIVERGENCE = 0.1  # Nats a token. Models that it suits stay far below; one that fails has 1 or more.
CHECKED_CLIPS, CHECKED_TOKENS = 3, 24
WORTHWHILE_CLIPS = 6  # A template and its check cost about this many padded passes.
REFRESH_BATCHES, CHECK_BATCHES = 16, 128
LONGEST_SECONDS = 20.0  # A longer clip has too little padding to tell.


def _short(waveforms: Sequence[Waveform]) -> list[int]:
    return [index for index, w in enumerate(waveforms) if len(w) <= LONGEST_SECONDS * SAMPLE_RATE]


@torch.no_grad()
def divergence(
    generator: TokenGenerator, template: Template, waveforms: Sequence[Waveform], requests: Sequence[Request]
) -> float:
    """The mean KL divergence from the padded pass to the template's, along greedy transcripts."""
    family = generator.family

    def prompts() -> list[Prompt]:
        with family.computing():
            return list(map(family.prompt, encode(family, waveforms), requests))

    def log_probs(given: Sequence[Prompt]) -> Tensor:
        with family.computing():
            states = family.run(row.tokens, row.positions, row, list(zip(starts, given, strict=True)))
            return family.logits(states[wanted]).float().log_softmax(-1)

    with family.reusing(None):
        padded = prompts()
        tokens = [[sample.tokens] for (sample,) in generator(padded, CHECKED_TOKENS)]
        row = PackedRow(padded, tokens, family.device)
        starts = [start for start, _ in row.prompts]
        wanted = row.positions >= len(padded[0].tokens) - 1
        exact = log_probs(padded)
    with family.reusing(template):
        return float((exact.exp() * (exact - log_probs(prompts()))).sum(-1).mean())


class ReusedPadding:
    """Gives the family a template while that holds on the user's clips, and warns once when it does not.

    Attributes:
        training: The template that updates use. Checkpoints store it, since it is a few updates old.
        divergence: That of the last check, in nats a token.
    """

    def __init__(self, generator: TokenGenerator, enabled: bool) -> None:
        self.generator, self.family, self.enabled = generator, generator.family, enabled
        self.training: Template | None = None
        self.divergence: float | None = None
        self._warned = False
        self._clips_until_check = WORTHWHILE_CLIPS if enabled else math.inf

    def start_evaluation(self, padded: bool = False) -> None:
        """Forget the template of earlier weights. With `padded`, make no other."""
        self.family.template = None
        self._clips_until_check = WORTHWHILE_CLIPS if self.enabled and not padded else math.inf

    def before_decoding(self, waveforms: Sequence[Waveform], requests: Sequence[Request]) -> None:
        """Make and check a template, once enough short clips have come to repay that."""
        self._clips_until_check -= len(_short(waveforms))
        if self._clips_until_check <= 0:
            self._clips_until_check = math.inf
            self.family.template = self._checked(waveforms, requests, lambda own: [own])

    def before_training(
        self, batches: int, waveforms: Sequence[Waveform], requests: Sequence[Request]
    ) -> None:
        """Keep the template up with the weights. All ranks must call it, and they decide alike."""
        self.divergence = None
        if self.enabled and batches % CHECK_BATCHES == 0:
            self.training = self._checked(waveforms, requests, gather)
        elif self.training and batches % REFRESH_BATCHES == 0:
            self.training = self.family.make_template()
        self.family.template = self.training

    def _checked(
        self,
        waveforms: Sequence[Waveform],
        requests: Sequence[Request],
        of_all_ranks: Callable[[float | None], list[float | None]],
    ) -> Template | None:
        if (template := self.family.make_template()) is None:
            return None
        own, short = None, _short(waveforms)
        if picked := short[:: max(1, -(-len(short) // CHECKED_CLIPS))]:
            clips, asked = [waveforms[index] for index in picked], [requests[index] for index in picked]
            own = divergence(self.generator, template, clips, asked)
        if not (found := [value for value in of_all_ranks(own) if value is not None]):
            return None
        self.divergence = fmean(found)
        if self.divergence <= MAX_DIVERGENCE:
            return template
        if not self._warned:
            self._warned = True
            logger.warning(
                "Reused padding differs from the padded pass by %.2f nats a token, so the slower padded "
                "pass runs until a check agrees again.",
                self.divergence,
            )
        return None
