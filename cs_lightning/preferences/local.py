"""Translating with an LLM in this process."""

from collections.abc import Iterator, Sequence
from typing import Any

from cs_lightning.errors import UserError
from cs_lightning.preferences.replies import read_reply
from cs_lightning.preferences.requests import Request
from cs_lightning.preferences.source import Context, Rejected, require_within
from cs_lightning.preferences.translator import Translator

_GIB = 1 << 30
# The weights, and a batch's keys and values.
_HEADROOM = 1.15


class LocalTranslator(Translator):
    """The paper's source, through transformers. `model` is a hub id (`@revision` pins one) or a folder.

    A model that fits one GPU is loaded by each rank for its share. A larger one is loaded once, across GPUs.

    Args:
        batch_size: Utterances translated at once.
    """

    may_change = ("batch_size",)

    def __init__(self, batch_size: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_within(1, batch_size=batch_size)
        self.batch_size = batch_size

    def shares_work(self, context: Context) -> bool:
        return self._placement(context).startswith("cuda")

    def translate(self, requests: Sequence[Request], context: Context) -> Iterator[Rejected]:
        from cs_lightning.preferences.chat import Chat

        chat = Chat(self.model, self._placement(context))
        # Like lengths end together, and a lack of memory shows at once.
        ordered = sorted(requests, key=lambda request: -len(request.original.encode()))
        for start in range(0, len(ordered), self.batch_size):
            batch = ordered[start : start + self.batch_size]
            replies = chat([request.messages for request in batch], self.max_new_tokens)
            yield from (read_reply(request, *reply) for request, reply in zip(batch, replies, strict=True))

    def _placement(self, context: Context) -> str:
        """A `device_map` that holds the model, judged from its config before the weights are fetched."""
        import psutil
        import torch

        from cs_lightning.preferences.chat import weight_bytes

        device = context.device or ("cuda:0" if torch.cuda.is_available() else "cpu")
        if not device.startswith("cuda"):
            device = "cpu"
        try:
            needed = weight_bytes(self.model, device) * _HEADROOM
        except UserError as error:
            raise UserError(f"{error}\n{_alternatives(context)}") from None
        if device == "cpu":
            rooms = {device: psutil.virtual_memory().available}
        else:
            sizes = [
                torch.cuda.get_device_properties(i).total_memory for i in range(torch.cuda.device_count())
            ]
            rooms = {device: sizes[torch.device(device).index or 0], "balanced": sum(sizes)}
        for placement, room in rooms.items():
            if needed <= room:
                return placement
        raise UserError(
            f"this machine cannot hold the translator {self.model}: it needs {needed / _GIB:.0f} GiB of "
            f"{'main' if device == 'cpu' else 'GPU'} memory, and has {room / _GIB:.0f}.\n"
            + _alternatives(context)
        )


def _alternatives(context: Context) -> str:
    flag = "--source" if context.module is None else "--preferences"
    return (
        f"Name a smaller LLM with {flag}.model, or use another source:\n"
        f"  {flag} ServerTranslator {flag}.url URL   (an LLM behind an OpenAI-compatible server)\n"
        f"  {flag} RuleMade   (omissions and loops, with no model)"
    )
