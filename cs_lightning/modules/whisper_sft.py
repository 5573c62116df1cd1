"""Supervised fine-tuning of Whisper: it keeps its timestamps, and gets tokens for scripts that it lacks."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

from cs_lightning.audio.joining import join_clips
from cs_lightning.errors import UserError
from cs_lightning.families import Audio, Whisper
from cs_lightning.families.new_tokens import learn_tokens
from cs_lightning.modules.groups import Group
from cs_lightning.modules.sft import SFTModule
from cs_lightning.prediction import Completion
from cs_lightning.support.checks import require_range
from cs_lightning.support.distributed import gather
from cs_lightning.support.seeding import keyed_seed
from cs_lightning.text.pairs import scripts
from cs_lightning.utterance import Batch, Waveform

logger = logging.getLogger(__name__)

_TOKEN_TEXTS = 20_000
_CONTROL_TOKENS = 5  # The prompt, the start of a cut clip, and the end.


class WhisperSFTModule(SFTModule):
    """In some updates, each rank joins its clips into windows, and trains on their texts with time tokens.

    Args:
        joined_share: The share of such updates.
        new_tokens: About how many tokens to add, if the training texts have a script that Whisper spells in
            bytes, such as Malayalam's. 0 adds none.
    """

    family: Whisper

    def __init__(self, joined_share: float = 0.3, new_tokens: int = 256, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_range("model", 0, 1, joined_share=joined_share)
        require_range("model", 0, 5000, new_tokens=new_tokens)
        self.joined_share, self.new_tokens = joined_share, new_tokens

    def start_tuning(self) -> None:
        if not isinstance(family := self.family, Whisper):
            raise UserError(
                f"{self.pretrained} is no Whisper; train it with SFTModule, as sft_lora.yaml does."
            )
        tokens = self.resumed.state.new_tokens if self.resumed else gather(self._learn_tokens())[0]
        if tokens:
            self._replaced = family.tokenizer, family.decoder.embed_tokens.weight[list(tokens.values())]
            family.add_tokens(tokens)
            logger.info("Added %d tokens for a script that Whisper spells in bytes.", len(tokens))
        self.tuning.new_tokens = tokens
        super().start_tuning()

    def _learn_tokens(self) -> dict[str, int]:
        if not self.new_tokens or not (train := self._utterances("train_set")):
            return {}
        texts = [utterance.reference for utterance in train[:: -(-len(train) // _TOKEN_TEXTS)]]
        written = sorted({script for pair in self._pairs() for code in pair for script in scripts(code)})
        return learn_tokens(
            self.family.tokenizer, texts, written, self.new_tokens, self.family.banned_tokens()[0]
        )

    @contextmanager
    def evaluated_weights(self) -> Iterator[None]:
        """The figures before training are those of the starting model, without the new tokens."""
        if self.position.updates or not self.tuning.new_tokens:
            with super().evaluated_weights():
                yield
            return
        weight, rows = self.family.decoder.embed_tokens.weight.data, list(self.tuning.new_tokens.values())
        extended = self.family.tokenizer, weight[rows]
        self.family.tokenizer, weight[rows] = self._replaced[0], self._replaced[1].to(weight)
        try:
            yield
        finally:
            self.family.tokenizer, weight[rows] = extended

    def groups(self, batch: Batch, audio: Sequence[Audio]) -> list[Group]:
        number, share = self.position.batches, self.joined_share
        alone = super().groups(batch, audio)
        if int((number + 1) * share) == int(number * share) or not self.family.has_time_tokens:
            return alone
        joined = [group for group in alone if not group.counted]
        for pair in dict.fromkeys(utterance.pair for utterance in batch.utterances):
            rows = [n for n, group in enumerate(alone) if group.counted and group.utterance.pair == pair]
            joined += self._joined([alone[n] for n in rows], [batch.waveforms[n] for n in rows])
        return joined

    def _joined(self, groups: Sequence[Group], waveforms: Sequence[Waveform]) -> Iterator[Group]:
        random = Random(keyed_seed(self.seed, "pauses", self.position.batches, self.global_rank))
        texts = [group.completions[0].tokens[:-1] for group in groups]
        costs, room = [len(text) + 2 for text in texts], self.family.max_positions - _CONTROL_TOKENS
        for window in join_clips(waveforms, costs, self.decoding.max_seconds, room, random):
            first = window.clips[0][0]
            if costs[first] > room:
                yield groups[first]
                continue
            (clip,) = self.recognizer.encoder([window.waveform])
            prompt = self.family.timed(groups[first].prompt._replace(audio=clip))
            tokens = self.family.timed_target([(a, b, texts[n]) for n, a, b in window.clips], window.cut)
            text = " ".join(groups[n].completions[0].raw for n, *_ in window.clips)
            yield Group(groups[first].utterance, prompt, [Completion(tokens, text, text)])
