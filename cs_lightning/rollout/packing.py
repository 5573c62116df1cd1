"""Prompts and their completions as one unpadded row of tokens.

A prompt's completions form a tree: tokens that several of them start with appear once. Laid out depth
first, a token's descendants are the run that follows it, which makes the attention mask two comparisons.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cs_lightning.families.attention import AttentionSpec, attend, split_row
from cs_lightning.families.prompt import Prompt

Tokens = Sequence[int]


class Tree(NamedTuple):
    """Completions without their last tokens, which predict nothing.

    Attributes:
        depths: Each node's place in its completion.
        ends: One past each node's last descendant.
        paths: For each completion, the nodes that it passes through.
    """

    tokens: list[int]
    depths: list[int]
    ends: list[int]
    paths: list[list[int]]


def merge_prefixes(completions: Sequence[Tokens]) -> Tree:
    tree = Tree([], [], [], [[] for _ in completions])
    path: list[int] = []
    for index in sorted(range(len(completions)), key=lambda index: tuple(completions[index][:-1])):
        inputs = completions[index][:-1]
        shared = 0
        while shared < min(len(path), len(inputs)) and tree.tokens[path[shared]] == inputs[shared]:
            shared += 1
        first = len(tree.tokens)
        tree.tokens.extend(inputs[shared:])
        tree.depths.extend(range(shared, len(inputs)))
        tree.ends.extend([0] * (len(inputs) - shared))
        path = tree.paths[index] = [*path[:shared], *range(first, len(tree.tokens))]
        for node in path:
            tree.ends[node] = len(tree.tokens)
    return tree


class PackedRow:
    """`[prompt, its tree, next prompt, its tree, …]`, and the attention layout over it.

    Attributes:
        tokens, positions: `(row,)`.
        prompts: Each prompt with its start in the row.
        trees: One for each prompt.
    """

    def __init__(
        self, prompts: Sequence[Prompt], completions: Sequence[Sequence[Tokens]], device: torch.device
    ) -> None:
        self.trees = [merge_prefixes(group) for group in completions]
        self.prompts: list[tuple[int, Prompt]] = []
        tokens: list[int] = []
        positions: list[int] = []
        for prompt, tree in zip(prompts, self.trees, strict=True):
            self.prompts.append((len(tokens), prompt))
            tokens += [*prompt.tokens, *tree.tokens]
            positions += [*range(len(prompt.tokens)), *(len(prompt.tokens) + depth for depth in tree.depths)]
        self.tokens, self.positions = torch.tensor([tokens, positions], device=device)
        self._lengths = [
            len(p.tokens) + len(tree.tokens) for p, tree in zip(prompts, self.trees, strict=True)
        ]
        self._masks = [self._mask(p, tree) for p, tree in zip(prompts, self.trees, strict=True)]

    def _mask(self, prompt: Prompt, tree: Tree) -> Tensor | None:
        """`(nodes, prompt + nodes)`; None for a tree without branches, where causal attention is right."""
        if all(end == len(tree.ends) for end in tree.ends):
            return None
        ends = torch.tensor(tree.ends, device=self.tokens.device)
        nodes = torch.arange(len(ends), device=ends.device)
        dtype = prompt.audio.dtype if isinstance(prompt.audio, Tensor) else torch.float32
        mask = ends.new_zeros(len(ends), len(prompt.tokens) + len(ends), dtype=dtype)
        hidden = (nodes > nodes[:, None]) | (nodes[:, None] >= ends)
        mask[:, len(prompt.tokens) :].masked_fill_(hidden, -torch.inf)
        return mask

    def split(self, spec: AttentionSpec, states: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
        """Each prompt's part of the keys or values."""
        return split_row(states, [len(p.audio) for _, p in self.prompts] if spec.cross else self._lengths)

    def __call__(self, spec: AttentionSpec, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        outputs = []
        parts = query.split(self._lengths, 2), self.split(spec, key), self.split(spec, value)
        for q, k, v, mask in zip(*parts, self._masks, strict=True):
            if spec.cross or mask is None:
                outputs.append(attend(spec, q, k, v, causal=not spec.cross))
            else:
                size = mask.shape[1] - mask.shape[0]
                outputs.append(attend(spec, q[:, :, :size], k[:, :, :size], v[:, :, :size], causal=True))
                outputs.append(attend(spec, q[:, :, size:], k, v, mask))
        return torch.cat([output[0].transpose(0, 1) for output in outputs])
