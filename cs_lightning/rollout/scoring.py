"""Log-probabilities of given completions: the one scoring path of SFT, DPO and GRPO."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from cs_lightning.families.base import Family
from cs_lightning.families.prompt import Prompt
from cs_lightning.rollout.encoding import with_states
from cs_lightning.rollout.logits import LogitsProcessor
from cs_lightning.rollout.packing import PackedRow, Tokens

# Logits are made for this many states at a time, and made again in the backward pass.
HEAD_ROWS = 1024


class Scorer:
    """Packs groups once, and scores them under any policy. Every group has the same number of completions.

    Attributes:
        mask: `(groups, completions, longest)`, true at real tokens, the end token included.
    """

    def __init__(
        self, prompts: Sequence[Prompt], completions: Sequence[Sequence[Tokens]], device: torch.device
    ) -> None:
        self.row = PackedRow(prompts, completions, device)
        places = []
        for (start, prompt), tree in zip(self.row.prompts, self.row.trees, strict=True):
            last = start + len(prompt.tokens) - 1
            places += [torch.tensor([-1, *path]) + last + 1 for path in tree.paths]
        padded = pad_sequence(places, batch_first=True, padding_value=-1).unflatten(0, (len(prompts), -1))
        mask = padded >= 0
        # The head sees each state once, however many completions pass through it.
        wanted, rows = padded[mask].unique(return_inverse=True)
        first = torch.searchsorted(wanted, padded[:, 0, 0].contiguous())
        targets = torch.tensor([token for group in completions for tokens in group for token in tokens])
        order = rows.argsort(stable=True)
        self._chunks = []
        for start in range(0, len(wanted), HEAD_ROWS):
            picked = order[(rows[order] >= start) & (rows[order] < start + HEAD_ROWS)]
            starts = first[(first >= start) & (first < start + HEAD_ROWS)]
            self._chunks.append(
                [t.to(device) for t in (rows[picked] - start, targets[picked], starts - start)]
            )
        self._wanted = wanted.to(device)
        self._destinations = mask.flatten().nonzero()[:, 0][order].to(device)
        self.mask = mask.to(device)

    def __call__(self, family: Family, processor: LogitsProcessor | None = None) -> Tensor:
        """Float32 log-probabilities in the shape of `mask`, and 0 outside it.

        They are the model's own or, for sampled completions, as the `processor` of the rollout left them.
        """
        return self.with_audio(family, processor)[0]

    def with_audio(
        self, family: Family, processor: LogitsProcessor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Those log-probabilities, and the encoder's states of each prompt."""

        def pick(states: Tensor, rows: Tensor, targets: Tensor, first: Tensor) -> Tensor:
            logits = family.logits(states)
            logits = logits.float() if processor is None else processor(logits, first)
            return logits.log_softmax(-1)[rows, targets]

        with family.computing():
            prompts = with_states(family, self.row.prompts)
            states = family.run(self.row.tokens, self.row.positions, self.row, prompts)
            *earlier, last = zip(states[self._wanted].split(HEAD_ROWS), self._chunks, strict=True)
            picked = [checkpoint(pick, part, *chunk, use_reentrant=False) for part, chunk in earlier]
            # The backward pass starts with the last chunk, so there is nothing to gain by dropping it.
            values = torch.cat([*picked, pick(last[0], *last[1])])
        scores = values.new_zeros(self.mask.numel()).index_copy(0, self._destinations, values)
        return scores.view_as(self.mask), [prompt.states for _, prompt in prompts]
