"""Whisper."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import regex
import torch
from torch import Tensor
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from cs_lightning.errors import UserError
from cs_lightning.families.attention import Layout, use_layouts
from cs_lightning.families.base import Family
from cs_lightning.families.features import log_mels
from cs_lightning.families.new_tokens import extended_tokenizer, starting_embeddings, write_extended
from cs_lightning.families.padding import FillingLayout, Template
from cs_lightning.families.prompt import Audio, Prompt
from cs_lightning.families.settings import update_json
from cs_lightning.families.whisper_encoder import FRAME_SAMPLES, encode_packed, make_template
from cs_lightning.families.whisper_settings import ENGLISH_VOCABULARY, complete_settings, published_base
from cs_lightning.instructions import Request
from cs_lightning.utterance import SAMPLE_RATE, Waveform

_NO_LEADING_SPACE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
_TINY_RATE, _TINY_WIDTH = 1.2e-4, 384


class Whisper(Family):
    """An encoder-decoder. It is told the matrix language, and gets a draft as the previous text."""

    model_types = ("whisper",)
    model_class = WhisperForConditionalGeneration
    lora_targets = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")
    follows_instructions = packs_clips = False

    @property
    def decoder(self) -> Any:
        return self.model.model.decoder

    @property
    def encoder(self) -> Any:
        return self.model.model.encoder

    def published_base(self) -> str | None:
        return published_base(self.model.config)

    def load(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        if self.read_config(folder).vocab_size == ENGLISH_VOCABULARY:
            raise UserError(
                f"{folder} is an English-only Whisper; use a multilingual one, not one that ends in .en."
            )
        super().load(folder, dtype)

    def prepare(self) -> None:
        self.extractor = self.read_extractor(WhisperFeatureExtractor, self.model.config.num_mel_bins)
        self.settings = complete_settings(self)
        self.languages = tuple(name.strip("<|>") for name in self.settings.lang_to_id)
        self.stop_tokens = (self.token_id("<|endoftext|>"),)
        self.max_positions = self.model.config.max_target_positions
        # Skipping layers at random would make ranks reduce different gradients.
        self.decoder.layerdrop = 0.0
        self.added_tokens: dict[str, int] = {}
        self._read_tokenizer = self.tokenizer

    def add_tokens(self, tokens: Mapping[str, int]) -> None:
        embeddings = self.decoder.embed_tokens.weight.data
        embeddings[list(tokens.values())] = starting_embeddings(self.tokenizer, tokens, embeddings)
        self.tokenizer = extended_tokenizer(self.tokenizer, tokens)
        self.added_tokens |= tokens

    def encode(self, waveforms: Sequence[Waveform]) -> list[Tensor]:
        encoder = self.encoder
        if self.template or self.packs_clips:
            self.pack_clips()
            return encode_packed(encoder, self.extractor, waveforms, self.template)
        return list(encoder(log_mels(self.extractor, waveforms, encoder.conv1.weight)).last_hidden_state)

    def pack_clips(self) -> None:
        """From now on the encoder runs its clips as one row, which a template needs."""
        if not self.packs_clips:
            self.packs_clips = True
            use_layouts(self.encoder)
            for index, layer in enumerate(self.encoder.layers):
                layer.self_attn.layer_idx = index

    @torch.no_grad()
    def make_template(self) -> Template:
        self.pack_clips()
        with self.computing():
            return make_template(self.encoder, self.decoder, self.extractor, self.dtype)

    def encoded_length(self, waveform: Waveform) -> int:
        return self.model.config.max_source_positions

    def prompt(self, audio: Audio, request: Request) -> Prompt:
        settings = self.settings
        tokens = (
            settings.decoder_start_token_id,
            settings.lang_to_id[f"<|{self.language(request.pair)}|>"],
            settings.task_to_id["transcribe"],
            settings.no_timestamps_token_id,
        )
        if request.draft and (previous := self._previous_text(request.draft, len(tokens) + 1)):
            tokens = (self.token_id("<|startofprev|>"), *previous, *tokens)  # type: ignore[assignment]
        return Prompt(tokens, audio)

    def _previous_text(self, draft: str, control_tokens: int) -> list[int]:
        """As much of the draft's end as leaves room for a refinement a quarter longer, and its end token."""
        whole = self.tokenize(f" {draft}")
        refinement = math.ceil(1.25 * len(whole)) + 1
        room = min(self.max_positions // 2 - 1, self.max_positions - control_tokens - refinement)
        if len(whole) <= room:
            return whole

        def ending(start: int) -> list[int]:
            return self.tokenize(f" {draft[start:].lstrip()}")

        starts = [character.start() for character in regex.finditer(r"\X", draft)]
        first = bisect_left(starts, True, key=lambda start: len(ending(start)) <= room)
        return ending(starts[first]) if first < len(starts) else []

    def run(
        self, tokens: Tensor, positions: Tensor, layout: Layout, prompts: Sequence[tuple[int, Prompt]] = ()
    ) -> Tensor:
        if prompts:
            audio = torch.cat([prompt.states for _, prompt in prompts])
            if self.template:
                lengths = [len(prompt.states) for _, prompt in prompts]
                layout = FillingLayout(layout, "decoder", lengths, self.template)
        else:
            # The layout holds the audio's keys by now. One frame keeps cross-attention switched on.
            audio = self.decoder.embed_tokens.weight[:1]
        output = self.decoder(
            input_ids=tokens[None],
            position_ids=positions[None],
            encoder_hidden_states=audio[None],
            use_cache=False,
            layout=layout,
        )
        return output.last_hidden_state[0]

    def suggested_rate(self) -> float:
        return _TINY_RATE * _TINY_WIDTH / self.model.config.d_model

    def banned_tokens(self) -> tuple[Sequence[int], Sequence[int]]:
        return self.settings.suppress_tokens or (), self.settings.begin_suppress_tokens or ()

    def target(self, text: str) -> tuple[int, ...]:
        """Whisper starts with a space, except in scripts that have none or where it may not."""
        spaced = super().target(f" {text}")
        unspaced = _NO_LEADING_SPACE.match(text) or spaced[0] in self.banned_tokens()[1]
        return super().target(text) if unspaced else spaced

    def target_spans(self, text: str) -> list[tuple[int, int]]:
        """The characters of `text` in each token of its `target`, but the last."""
        shift = int(list(self.target(text)[:-1]) == self.tokenize(f" {text}"))
        encoding = self.tokenizer.backend_tokenizer.encode(" " * shift + text, add_special_tokens=False)
        return [(start - shift, end - shift) for start, end in encoding.offsets]

    @property
    def has_time_tokens(self) -> bool:
        return self._time_token(self.max_seconds) < self.model.config.vocab_size

    def _time_token(self, seconds: float) -> int:
        return self.settings.no_timestamps_token_id + 1 + round(seconds * SAMPLE_RATE / FRAME_SAMPLES)

    def timed(self, prompt: Prompt) -> Prompt:
        """The prompt that asks for timestamps."""
        return prompt._replace(tokens=prompt.tokens[:-1])

    def timed_target(
        self, segments: Sequence[tuple[float, float, Sequence[int]]], cut: float | None
    ) -> tuple[int, ...]:
        """Each (start, end, tokens), then the start of speech that outlasts the window, if any does."""
        tokens = [t for a, b, text in segments for t in (self._time_token(a), *text, self._time_token(b))]
        return *tokens, *([] if cut is None else [self._time_token(cut)]), self.stop_tokens[0]

    def detokenize(self, tokens: Sequence[int]) -> str:
        # Control and time tokens all come after the end token.
        return super().detokenize([token for token in tokens if token < self.stop_tokens[0]])

    def save(self, folder: Path) -> None:
        extended, self.tokenizer = self.tokenizer, self._read_tokenizer
        super().save(folder)
        self.tokenizer = extended
        if self.added_tokens:
            write_extended(folder, extended, self.added_tokens)
        update_json(folder / "generation_config.json", {"task": "transcribe"})
        # transformers falls back on these, and in the published config they force English.
        update_json(folder / "config.json", {}, without=["forced_decoder_ids"])
