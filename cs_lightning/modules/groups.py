"""Groups, and their division into micro-batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from cs_lightning.families import Prompt
from cs_lightning.prediction import Completion
from cs_lightning.rollout.scoring import Scorer
from cs_lightning.support.distributed import gather
from cs_lightning.utterance import Utterance


@dataclass
class Group:
    """One utterance's prompt and completions: one for SFT, two for DPO, many for GRPO.

    A group that is not `counted` still takes its backward pass, with no weight, to keep ranks in step.
    `token_weights` has one for each token of an SFT target, where they are not all 1.
    """

    utterance: Utterance
    prompt: Prompt
    completions: list[Completion]
    counted: bool = True
    rewards: list[float] = field(default_factory=list)
    token_weights: Sequence[float] = ()

    @property
    def tokens(self) -> int:
        return sum(len(completion.tokens) for completion in self.completions)


class MicroBatch:
    """The groups of one forward and backward pass. `weights` is `(groups,)`: 1 where counted, else 0."""

    def __init__(self, groups: Sequence[Group], device: torch.device) -> None:
        self.groups = groups
        self.count = sum(group.counted for group in groups)
        self.weights = torch.tensor([float(group.counted) for group in groups], device=device)
        completions = [[completion.tokens for completion in group.completions] for group in groups]
        self.score = Scorer([group.prompt for group in groups], completions, device)


def divide(groups: Sequence[Group], max_tokens: int, device: torch.device) -> list[MicroBatch]:
    """As few micro-batches as fit, and as many on each rank: ZeRO-2 reduces in every backward pass."""

    def size(group: Group) -> int:
        return group.prompt.size + group.tokens

    parts: list[list[Group]] = []
    largest_first = sorted(groups, key=size, reverse=True)
    for group in largest_first:
        roomy = (part for part in parts if sum(map(size, part)) + size(group) <= max_tokens)
        if (part := next(roomy, None)) is None:
            parts.append(part := [])
        part.append(group)
    parts += [[replace(largest_first[-1], counted=False)]] * (max(gather(len(parts))) - len(parts))
    return [MicroBatch(part, device) for part in parts]
