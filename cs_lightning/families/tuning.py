"""Which weights train, and what the frozen policy is."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import nn

from cs_lightning.errors import UserError
from cs_lightning.families.adapters import Adapters, adapter_parts
from cs_lightning.families.base import Family
from cs_lightning.families.padding import Template
from cs_lightning.support.checks import require_range
from cs_lightning.support.configurable import Configurable

EncoderTuning = Literal["frozen", "lora", "full"]


class Tuning(Configurable):
    """Makes part of a frozen family trainable. A subclass says which part of the decoder.

    Args:
        encoder: How the audio encoder trains. Its position embeddings never do.
        encoder_learning_rate: The encoder's peak rate, on the same schedule. By default the model's.
        max_base_share: Blend up to this share of the starting weights into the model that is validated,
            tested and exported, which then forgets less. Each validation takes what costs no accuracy.
    """

    adapters: Adapters | None = None
    dropout = 0.0

    def __init__(
        self,
        encoder: EncoderTuning = "frozen",
        encoder_learning_rate: float | None = None,
        max_base_share: float = 0.0,
    ) -> None:
        if encoder not in ("frozen", "lora", "full"):
            raise UserError(f'model.tuning.encoder is "{encoder}"; use frozen, lora or full.')
        if encoder == "frozen" and encoder_learning_rate is not None:
            raise UserError("the encoder has a rate but is frozen; set model.tuning.encoder to lora or full.")
        require_range("model.tuning", 0, encoder_learning_rate=encoder_learning_rate)
        self.encoder, self.encoder_learning_rate = encoder, encoder_learning_rate
        require_range("model.tuning", 0, 0.95, max_base_share=max_base_share)
        self.max_base_share = max_base_share
        self.new_tokens: dict[str, int] = {}  # The family has them already, and their embeddings train.
        self._copy: Family | None = None
        self._template: Template | None = None

    def decoder_scope(self, family: Family) -> list[nn.Module]:
        raise NotImplementedError

    def encoder_scope(self, family: Family) -> list[nn.Module]:
        if self.encoder == "frozen":
            return []
        return (
            list(family.encoder_parts()) if self.encoder == "full" else adapter_parts(family.encoder_layers)
        )

    def scope(self, family: Family) -> list[nn.Module]:
        """The modules outside which nothing may train."""
        embeddings = [family.decoder.embed_tokens] * bool(self.new_tokens)
        return self.decoder_scope(family) + self.encoder_scope(family) + embeddings

    @property
    def only_adapters(self) -> bool:
        """No weight of the base changes, so the frozen policy is the adapters switched off."""
        return self.adapters is not None and self.adapters.decoder and self.encoder != "full"

    def apply(self, family: Family) -> None:
        if self.adapters:
            self.adapters.apply(family, self.dropout)
        for part in self.scope(family):
            part.requires_grad_(True)
        if self.new_tokens and not any(
            family.decoder.embed_tokens in p.modules() for p in self.decoder_scope(family)
        ):
            weight = family.decoder.embed_tokens.weight
            others = torch.ones(len(weight), 1, dtype=torch.bool)
            others[list(self.new_tokens.values())] = False
            weight.register_hook(lambda gradient: gradient.masked_fill(others.to(gradient.device), 0))
        family.trains_encoder = self.encoder != "frozen"

    def keep_frozen_policy(self, family: Family) -> None:
        """Copy only what trains. The copy is no submodule, so strategies neither save nor wrap it."""
        if not self.only_adapters:
            shared = [family.tokenizer, *(w for w in family.parameters() if not w.requires_grad)]
            self._copy = copy.deepcopy(family, {id(item): item for item in shared}).requires_grad_(False)

    def compile_frozen_policy(self) -> None:
        """Called when the policy is compiled, so that both round alike."""
        if self._copy is not None:
            self._copy.compile_layers()

    @contextmanager
    def frozen_policy(self, family: Family) -> Iterator[Family]:
        """The model as it was before training, with its own encoder and padding."""
        reuses = family.template is not None
        with self._untrained(family) as policy:
            if reuses and self._template is None:
                self._template = policy.make_template()
            with policy.reusing(self._template if reuses else None):
                yield policy

    @contextmanager
    def _untrained(self, family: Family) -> Iterator[Family]:
        if self.adapters and self.only_adapters:
            with self.adapters.peft_model.disable_adapter():
                yield family
        elif self._copy is None:
            raise RuntimeError("a module that uses the frozen policy must set needs_frozen_policy")
        else:
            yield self._copy.to(family.device)


class FullDecoder(Tuning):
    """Train the whole decoder with its embeddings and head.

    Args:
        train_projector: Also train the layers between the encoder and the decoder.
        encoder_rank: The rank of the encoder's adapters, with `encoder: lora`. Their alpha is twice that.
        train_embeddings: Train the token embeddings and the head. Freezing them is quicker and forgets less.
    """

    def __init__(
        self,
        train_projector: bool = False,
        encoder_rank: int = 32,
        train_embeddings: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("model.tuning", 1, encoder_rank=encoder_rank)
        self.train_projector, self.train_embeddings = train_projector, train_embeddings
        if self.encoder == "lora":
            self.adapters = Adapters(encoder_rank, 2 * encoder_rank, decoder=False, encoder=True)

    def decoder_scope(self, family: Family) -> list[nn.Module]:
        if self.train_projector and not family.projector:
            raise UserError(f"{type(family).__name__} has no projector; set train_projector to false.")
        parts = family.decoder_parts()
        if not self.train_embeddings:
            parts = [part for name, part in family.decoder.named_children() if name != "embed_tokens"]
        return [*parts, *(family.projector if self.train_projector else ())]


class LoRA(Tuning):
    """Train low-rank adapters on the decoder's layers and, with `encoder: lora`, on the encoder's.

    Args:
        rank: The adapters' rank.
        alpha: An adapter's output is scaled by `alpha / rank`.
        dropout: Dropout on an adapter's input.
        targets: Names of linear layers inside a decoder layer. By default every attention and MLP projection.
    """

    def __init__(
        self,
        rank: int = 64,
        alpha: int = 128,
        dropout: float = 0.0,
        targets: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if rank < 1 or not 0 <= dropout < 1:
            raise UserError("LoRA needs a rank of at least 1, and a dropout from 0 up to 1.")
        self.rank, self.alpha, self.dropout, self.targets = rank, alpha, dropout, targets
        self.adapters = Adapters(rank, alpha, targets, encoder=self.encoder == "lora")

    def decoder_scope(self, family: Family) -> list[nn.Module]:
        return adapter_parts(family.decoder.layers)
