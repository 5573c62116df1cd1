"""Supervised fine-tuning of Whisper: with timestamps, tokens for scripts that it lacks, and a CTC loss."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any

from torch import Tensor, nn

from cs_lightning.audio.joining import join_clips
from cs_lightning.errors import UserError
from cs_lightning.families import Audio, Whisper
from cs_lightning.families.new_tokens import learn_tokens
from cs_lightning.families.prompt import AudioInput
from cs_lightning.families.whisper_encoder import FRAME_SAMPLES
from cs_lightning.modules.ctc import PEAK_RATE, CTCHead
from cs_lightning.modules.groups import Group, MicroBatch
from cs_lightning.modules.losses import cross_entropy
from cs_lightning.modules.sft import SFTModule
from cs_lightning.prediction import Completion
from cs_lightning.support.checks import require_range
from cs_lightning.support.distributed import gather
from cs_lightning.support.seeding import keyed_seed
from cs_lightning.text.automatic_marks import training_marks
from cs_lightning.text.pairs import scripts
from cs_lightning.utterance import SAMPLE_RATE, Batch, Waveform

logger = logging.getLogger(__name__)

_UNTIMED_EVERY = 3  # Joined updates. `transcribe` asks for a whole window's text without time tokens.
_MOST_TEXTS = 20_000  # That tokens and letters are learned from.
_CONTROL_TOKENS = 5  # The prompt, the start of a cut clip, and the end.


class WhisperSFTModule(SFTModule):
    """In some updates, each rank joins its clips into windows, mostly with time tokens between the texts.

    Args:
        joined_share: The share of such updates.
        new_tokens: About how many tokens to add, if the training texts have a script that Whisper spells in
            bytes, such as Malayalam's. 0 adds none.
        ctc_weight: The weight of a CTC loss over letters on the encoder's states, if the encoder trains.
        embedded_weight: The weight of the embedded words' tokens in a pair of one script, against 1.
    """

    family: Whisper

    def __init__(
        self,
        joined_share: float = 0.3,
        new_tokens: int = 256,
        ctc_weight: float = 0.4,
        embedded_weight: float = 3.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("model", 0, 1, joined_share=joined_share)
        require_range("model", 0, 5000, new_tokens=new_tokens)
        require_range("model", 0, ctc_weight=ctc_weight, embedded_weight=embedded_weight)
        self.embedded_weight = embedded_weight
        self.joined_share, self.new_tokens, self.ctc_weight = joined_share, new_tokens, ctc_weight
        self.ctc_head: CTCHead | None = None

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
        if self.ctc_weight and family.trains_encoder:
            self.ctc_head = CTCHead(family.model.config.d_model, self._texts()).to(
                family.encoder.layer_norm.weight.device
            )

    def auxiliary_weights(self) -> tuple[dict[str, nn.Parameter], float]:
        return dict(self.ctc_head.named_parameters("ctc_head")) if self.ctc_head else {}, PEAK_RATE

    def _texts(self) -> list[str]:
        train = self._utterances("train_set")
        return [utterance.reference for utterance in train[:: len(train) // _MOST_TEXTS + 1]]

    def _learn_tokens(self) -> dict[str, int]:
        if not self.new_tokens:
            return {}
        written = sorted({script for pair in self._pairs() for code in pair for script in scripts(code)})
        return learn_tokens(
            self.family.tokenizer, self._texts(), written, self.new_tokens, self.family.banned_tokens()[0]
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
        self._transcribed: dict[Audio, float] = {}  # The seconds of each window before any cut clip.
        alone, number = super().groups(batch, audio), self.position.batches
        for group in alone:
            group.token_weights = self._token_weights(group)
        earlier = int(number * self.joined_share)
        if int((number + 1) * self.joined_share) == earlier:
            return alone
        timed = self.family.has_time_tokens and earlier % _UNTIMED_EVERY < _UNTIMED_EVERY - 1
        joined = [group for group in alone if not group.counted]
        for pair in dict.fromkeys(utterance.pair for utterance in batch.utterances):
            rows = [n for n, group in enumerate(alone) if group.counted and group.utterance.pair == pair]
            joined += self._joined([alone[n] for n in rows], [batch.waveforms[n] for n in rows], timed)
        return joined

    def _token_weights(self, group: Group) -> list[float]:
        u, (target,) = group.utterance, group.completions
        # A row's own marks no longer fit a text that has lost its markup.
        marks = training_marks(
            target.transcript, u.pair, u.embedded if target.transcript == u.reference else None
        )
        spans = self.family.target_spans(target.transcript) if marks else []
        weights = [
            self.embedded_weight if any(a < end and b > start for start, end in marks) else 1.0
            for a, b in spans
        ]
        return weights + [1.0] * (len(target.tokens) - len(weights))

    def _joined(self, groups: Sequence[Group], waveforms: Sequence[Waveform], timed: bool) -> Iterator[Group]:
        random = Random(keyed_seed(self.seed, "pauses", self.position.batches, self.global_rank))
        texts = [group.completions[0].tokens[:-1] for group in groups]
        costs, room = [len(text) + 2 for text in texts], self.family.max_positions - _CONTROL_TOKENS
        for waveform, clips, cut in join_clips(waveforms, costs, self.decoding.max_seconds, room, random):
            first, text = groups[clips[0][0]], " ".join(groups[n].completions[0].raw for n, *_ in clips)
            if costs[clips[0][0]] > room:
                yield first
                continue
            if timed:
                prompt = self.family.timed(first.prompt)
                tokens = self.family.timed_target([(start, end, texts[n]) for n, start, end in clips], cut)
            else:
                prompt, waveform = first.prompt, waveform[: round(clips[-1][2] * SAMPLE_RATE)]
                tokens = (*(token for n, *_ in clips for token in texts[n]), self.family.stop_tokens[0])
            edge = [1.0] * timed
            weights = [w for n, *_ in clips for w in (*edge, *groups[n].token_weights[:-1], *edge)]
            (audio,) = self.recognizer.encoder([waveform])
            self._transcribed[audio] = clips[-1][2]
            yield Group(
                first.utterance,
                prompt._replace(audio=audio),
                [Completion(tokens, text, text)],
                token_weights=weights,
            )

    def loss(self, tokens: int, part: MicroBatch) -> Tensor:
        log_probs, states = part.score.with_audio(self.family)
        longest = log_probs.shape[-1]
        rows = [[*g.token_weights, *[1.0] * (longest - len(g.token_weights))] for g in part.groups]
        scores = (log_probs[:, 0] * log_probs.new_tensor(rows)).sum(1)
        if self.ctc_head is not None:
            spoken = [
                clip[: self._frames(g.prompt.audio)] for clip, g in zip(states, part.groups, strict=True)
            ]
            with self.family.computing():
                ctc = self.ctc_head.losses(spoken, [g.completions[0].transcript for g in part.groups])
            scores = scores - self.ctc_weight * ctc
        return cross_entropy(scores, part.weights, tokens)

    def _frames(self, audio: Audio) -> int:
        assert isinstance(audio, AudioInput)
        return int(self._transcribed.get(audio, 0) * SAMPLE_RATE or len(audio.waveform)) // FRAME_SAMPLES + 1
