"""The contract between the trainer and a model family."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from cs_lightning.errors import UserError
from cs_lightning.families.attention import Layout, use_layouts
from cs_lightning.families.features import find_extractor
from cs_lightning.families.language_choice import LanguageChoice
from cs_lightning.families.linear import use_few_rows_linear
from cs_lightning.families.padding import Template
from cs_lightning.families.prompt import Audio, Prompt
from cs_lightning.families.settings import update_json
from cs_lightning.families.tokenizer import (
    decode_whole_characters,
    find_tokenizer,
    read_tokenizer,
    write_tokenizer,
    wrong_tokenizer,
)
from cs_lightning.instructions import Request
from cs_lightning.support.configurable import Configurable
from cs_lightning.utterance import Waveform

# What a model folder holds besides its weights and their index. No code, and no pickles.
SIDE_FILES = ("*.json", "*.txt", "*.jinja", "*.model")
_SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size")
_PINNED = ("language", "task", "forced_decoder_ids")


class Family(Configurable, LanguageChoice, nn.Module):
    """Encodes audio, builds prompts and runs the decoder of one kind of model.

    A family is made empty, and filled by `load`. It is picked by the `model_type` in a checkpoint's config.

    Attributes:
        lora_targets: The linear layers inside one decoder layer that LoRA adapts.
        follows_instructions: It reads an instruction, and can be asked for answer tags.
        max_seconds: The longest clip that it accepts whole.
        max_positions: The most tokens in a prompt and one completion together.
        stop_tokens: The first of them ends a training target.
        tokenizer_folder: `folder`, or that of its base if it has no tokenizer files.
        converted: Plain transformers cannot load the folder that it came from.
        autocast_dtype: Set when the weights have mixed types and products should run in this one.
        template: The padding that passes reuse. None computes it for each clip.
    """

    model_types: ClassVar[tuple[str, ...]] = ()
    model_class: ClassVar[Any]
    lora_targets: ClassVar[tuple[str, ...]]
    follows_instructions: ClassVar[bool] = True
    max_seconds: ClassVar[float] = 30.0

    model: Any
    tokenizer: Any
    folder: Path
    tokenizer_folder: Path
    max_positions: int
    stop_tokens: tuple[int, ...]
    converted: bool
    autocast_dtype: torch.dtype | None = None
    trains_encoder = checkpoints_activations = False
    template: Template | None = None
    _made_extractor: Any = None

    @property
    def decoder(self) -> Any:
        """The transformers model whose `layers` make the text states, without the head."""
        raise NotImplementedError

    @property
    def encoder(self) -> Any:
        raise UserError(f"{type(self).__name__} does not define `encoder`, so that cannot train.")

    @property
    def encoder_layers(self) -> nn.Module:
        return self.encoder.layers

    def encoder_parts(self) -> Sequence[nn.Module]:
        """What full tuning of the encoder trains. Whisper's positions are fixed sinusoids."""
        return [part for name, part in self.encoder.named_children() if name != "embed_positions"]

    @property
    def head(self) -> nn.Module:
        return self.model.get_output_embeddings()

    @property
    def projector(self) -> Sequence[nn.Module]:
        """The parts between the encoder and the decoder."""
        return ()

    def decoder_parts(self) -> Sequence[nn.Module]:
        """What full tuning trains."""
        return self.decoder, self.head

    def prepare(self) -> None:
        """Finish loading: set `max_positions` and `stop_tokens`, and read the feature extractor."""
        raise NotImplementedError

    def encode(self, waveforms: Sequence[Waveform]) -> list[Tensor]:
        """Run the encoder on 16 kHz clips of at most `max_seconds`. It must let gradients through."""
        raise NotImplementedError

    def encoded_length(self, waveform: Waveform) -> int | None:
        """The frames that `encode` gives, if a formula says. Otherwise a pass is spent to learn it."""
        return None

    def make_template(self) -> Template | None:
        """The padding of the weights as they are, if the family pads its clips and can reuse that."""
        return None

    @contextmanager
    def reusing(self, template: Template | None) -> Iterator[None]:
        before, self.template = self.template, template
        try:
            yield
        finally:
            self.template = before

    def prompt(self, audio: Audio, request: Request) -> Prompt:
        raise NotImplementedError

    def run(
        self, tokens: Tensor, positions: Tensor, layout: Layout, prompts: Sequence[tuple[int, Prompt]] = ()
    ) -> Tensor:
        """Decoder states `(tokens, width)` of one row. `prompts` says where in it each prompt starts."""
        raise NotImplementedError

    def logits(self, states: Tensor) -> Tensor:
        return self.head(states)

    def add_tokens(self, tokens: Mapping[str, int]) -> None:
        """Give those ids to those texts, with embeddings to start from."""
        raise UserError(f"{type(self).__name__} cannot take new tokens.")

    def suggested_rate(self) -> float:
        raise UserError(f"{type(self).__name__} has no automatic rate; set model.learning_rate to a number.")

    def banned_tokens(self) -> tuple[Sequence[int], Sequence[int]]:
        """Tokens that the model is never allowed to write, and those that it may not start with."""
        return (), ()

    def target(self, text: str) -> tuple[int, ...]:
        """The completion that says `text` and ends."""
        return *self.tokenize(text), self.stop_tokens[0]

    def tokenize(self, text: str) -> list[int]:
        """Text stays text: the name of a control token in it does not become that token."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def detokenize(self, tokens: Sequence[int]) -> str:
        """The text, without half characters: a token may hold part of one."""
        return decode_whole_characters(self.tokenizer, tokens).strip()

    def token_id(self, name: str) -> int:
        if (token := self.tokenizer.backend_tokenizer.token_to_id(name)) is None:
            raise wrong_tokenizer(self.tokenizer_folder, f"lacks {name}")
        return token

    def require_token(self, name: str, expected: int) -> int:
        """The id that the model's config gives a token. Another model's tokenizer gives it another."""
        if (token := self.token_id(name)) != expected:
            raise wrong_tokenizer(
                self.tokenizer_folder, f"has {name} at {token}, but the model at {expected}"
            )
        return token

    def published_base(self) -> str | None:
        """The hub id of a model with the same tokenizer, where the loaded model's config shows one."""
        return None

    def read_extractor(self, extractor_class: Any, mels: int, **defaults: Any) -> Any:
        """The feature extractor of the model or its base. Failing those, the mel bins settle it."""
        extractor = find_extractor(extractor_class, (self.folder, self.tokenizer_folder), mels)
        if extractor is None:
            extractor = self._made_extractor = extractor_class(feature_size=mels, **defaults)
        return extractor

    def read_config(self, folder: Path) -> Any:
        return self.model_class.config_class.from_pretrained(folder)

    def read_weights(self, folder: Path) -> dict[str, Tensor] | None:
        """Tensors under the names of `model_class`, if the files use others that transformers cannot map."""
        return None

    def outline(self, folder: Path) -> None:
        """Build the model on the meta device from its config alone, to count its weights."""
        with torch.device("meta"):
            self.model = self.model_class(self.read_config(folder))

    def load(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        """Read a model folder. Everything starts frozen and in eval mode."""
        self.folder = folder
        config = self.read_config(folder)
        try:
            weights = self.read_weights(folder)
            self.model, loading = self.model_class.from_pretrained(
                folder if weights is None else None,
                config=config,
                state_dict=weights,
                dtype=dtype,
                use_safetensors=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        except SafetensorError as error:
            raise UserError(f"{folder}: damaged weights ({error}); download or copy them again.") from None
        for kind in ("missing", "unexpected", "mismatched"):
            if names := sorted(map(str, loading[f"{kind}_keys"])):
                raise UserError(
                    f"{folder}: {len(names)} {kind} tensors, such as {names[0]}. "
                    "The weights and config.json must come from the same model."
                )
        self.converted = weights is not None or not self.model_class.__module__.startswith("transformers.")
        self.tokenizer_folder = find_tokenizer(folder, self.published_base())
        self.tokenizer = read_tokenizer(self.tokenizer_folder, config, len(self.decoder.embed_tokens.weight))
        self.use_language(None)
        self.prepare()
        use_layouts(self.decoder)
        use_few_rows_linear(self.decoder.layers, self.head)
        self.requires_grad_(False).eval()

    def save(self, folder: Path) -> None:
        """Write a folder that `load` reads, and that decodes greedily by default, as evaluation does."""
        for pattern in SIDE_FILES:
            for file in self.folder.glob(pattern):
                if not file.name.endswith((".index.json", "trainer_state.json")):
                    shutil.copyfile(file, folder / file.name)
        write_tokenizer(self.tokenizer, self.tokenizer_folder, folder, self.model.config)
        if self._made_extractor:
            self._made_extractor.save_pretrained(folder)
        # transformers refuses to save sampling settings that contradict each other.
        for name in _SAMPLING if self.model.can_generate() else ():
            setattr(self.model.generation_config, name, None)
        self.model.save_pretrained(folder)
        ends = list(self.stop_tokens) if self.stop_tokens[1:] else self.stop_tokens[0]
        stale = (*_SAMPLING, *_PINNED, "_from_model_config")
        update_json(folder / "generation_config.json", {"eos_token_id": ends}, without=stale)

    @property
    def device(self) -> torch.device:
        return self.decoder.embed_tokens.weight.device

    @property
    def dtype(self) -> torch.dtype:
        """The type that products run in."""
        return self.autocast_dtype or self.decoder.embed_tokens.weight.dtype

    @property
    def numbers_per_token(self) -> int:
        """In the keys and values that decoding keeps, over all layers."""
        config = self.decoder.config
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        return 2 * len(self.decoder.layers) * heads * size

    def computing(self) -> AbstractContextManager[Any]:
        """The context for any call of the model. Cached casts would go stale between two updates."""
        if self.autocast_dtype is None:
            return nullcontext()
        return torch.autocast(self.device.type, self.autocast_dtype, cache_enabled=False)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Dropout and activation checkpointing act only in here, and only in the layers."""
        stacks = nn.ModuleList([self.decoder.layers, *([self.encoder_layers] if self.trains_encoder else [])])
        stacks.train()
        try:
            yield
        finally:
            stacks.eval()

    def train(self, mode: bool = True) -> "Family":
        """Stay in eval mode, whatever a strategy asks: `learning` switches the parts that train."""
        return super().train(False)

    def checkpoint_activations(self) -> None:
        self.checkpoints_activations = True
        self.decoder.activation_checkpointing_enable({"use_reentrant": False})
        # Only reentrant checkpointing needs gradients for frozen embeddings.
        self.decoder.disable_input_require_grads()

    def compile_layers(self) -> None:
        """Compile each decoder layer around its attention. The layers share their compiled code."""
        # One variant each for gradients on and off, adapters on and off, and single tokens.
        torch.compiler.config.recompile_limit = max(torch.compiler.config.recompile_limit, 64)
        for layer in self.decoder.layers:
            layer.compile(dynamic=True)
