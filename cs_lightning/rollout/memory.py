"""The keys and values of a rollout, and the attention layouts that write and read them.

Each group has one log of slots: its prompt, then its live completions' tokens as they come. A mask says
which slots each completion, by its seat in the group, may see. So the prompt is stored and read once for the
whole group, ragged prompts need no padding between, and a completion that has ended takes no more slots.
"""

import torch
from torch import Tensor

from cs_lightning.families.attention import Site, attend
from cs_lightning.rollout.packing import PackedRow


class Memory:
    """Buffers that keep their addresses from one rollout to the next, until they must grow.

    Attributes:
        stores: For each attention site, `(2, groups, heads, slots, size)` keys and values.
        visible: `(groups, seats, slots)`, added to the scores.
    """

    def __init__(self, groups: int, seats: int, slots: int, dtype: torch.dtype, device: torch.device) -> None:
        self.stores: dict[Site, Tensor] = {}
        self.visible = torch.full((groups, seats, slots), -torch.inf, dtype=dtype, device=device)

    @property
    def slots(self) -> int:
        return self.visible.shape[2]

    def grow(self, slots: int) -> None:
        extra = slots - self.slots
        self.visible = torch.nn.functional.pad(self.visible, (0, extra), value=-torch.inf)
        for site in self.stores:
            if not site.cross:
                self.stores[site] = torch.nn.functional.pad(self.stores[site], (0, 0, 0, extra))

    def move(self, source: int, target: int, filled: int) -> None:
        """Put one group in the place of another that has ended."""
        self.visible[target] = self.visible[source]
        for site, store in self.stores.items():
            end = None if site.cross else filled
            store[:, target, :, :end] = store[:, source, :, :end]


class Prefill:
    """Runs a row of prompts as training does, and starts each group's log with its prompt."""

    def __init__(self, memory: Memory, row: PackedRow) -> None:
        self.memory, self.row = memory, row
        memory.visible.fill_(-torch.inf)
        for group, (_, prompt) in enumerate(row.prompts):
            memory.visible[group, :, : len(prompt.tokens)] = 0

    def __call__(self, site: Site, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        memory = self.memory
        for side, states in enumerate((key, value)):
            for group, part in enumerate(self.row.split(site, states)):
                _, heads, length, size = part.shape
                if site not in memory.stores:
                    slots = length if site.cross else memory.slots
                    memory.stores[site] = memory.visible.new_zeros(2, len(memory.visible), heads, slots, size)
                memory.stores[site][side, group, :, :length] = part[0]
        return self.row(site, query, key, value)


class Step:
    """One new token for each live completion, over the first `groups` logs and their first `slots` slots.

    `group`, `seat` and `slot` are `(rows,)`. Taking the same step twice changes nothing, and a row may be
    repeated to round the count up.
    """

    def __init__(
        self, memory: Memory, groups: int, slots: int, group: Tensor, seat: Tensor, slot: Tensor
    ) -> None:
        self.memory, self.groups, self.slots = memory, groups, slots
        self.group, self.seat, self.slot = group, seat, slot
        memory.visible.index_put_((group, seat, slot), memory.visible.new_zeros(()))
        self._mask = memory.visible[:groups, None, :, :slots]
        self._grid: Tensor | None = None

    def __call__(self, site: Site, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self.memory.stores[site][:, : self.groups]
        seats, (_, heads, _, size) = self.memory.visible.shape[1], query.shape
        repeats = heads // keys.shape[1]
        if self._grid is None:
            self._grid = keys.new_zeros(self.groups, heads, seats, size)
            self._mask = self._mask.repeat(1, 1, repeats, 1)
        mask = None
        if not site.cross:
            keys[self.group, :, self.slot] = key[0].transpose(0, 1).to(keys.dtype)
            values[self.group, :, self.slot] = value[0].transpose(0, 1).to(keys.dtype)
            keys, values, mask = keys[:, :, : self.slots], values[:, :, : self.slots], self._mask
        self._grid[self.group, :, self.seat] = query[0].transpose(0, 1).to(keys.dtype)
        # Query heads that share a key head become more queries of that head, so keys are never repeated.
        output = attend(site, self._grid.view(self.groups, -1, repeats * seats, size), keys, values, mask)
        return output.reshape(self._grid.shape)[self.group, :, self.seat]
