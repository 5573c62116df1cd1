"""A text LLM that answers conversations greedily, in batches."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from cs_lightning.errors import UserError
from cs_lightning.saving.pretrained import locate


def _dtype(placement: str) -> torch.dtype:
    return torch.float32 if placement == "cpu" else torch.bfloat16


def weight_bytes(model: str, placement: str) -> float:
    """The memory that the weights take there. Only the config is downloaded."""
    try:
        config = AutoConfig.from_pretrained(locate(model, weights=False).folder, trust_remote_code=False)
        with torch.device("meta"):
            outline = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except (ValueError, OSError):
        raise UserError(f"{model} is no text LLM that transformers runs without remote code.") from None
    # Quantised weights take at least four bits.
    size = 0.5 if getattr(config, "quantization_config", None) else _dtype(placement).itemsize
    return outline.num_parameters() * size


class Chat:
    """`placement` is a transformers `device_map`."""

    def __init__(self, model: str, placement: str) -> None:
        folder = locate(model).folder
        self.tokenizer: Any = AutoTokenizer.from_pretrained(
            folder, padding_side="left", trust_remote_code=False
        )
        if not self.tokenizer.chat_template:
            raise UserError(f"{model} has no chat template; use an instruction-tuned model.")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=_dtype(placement), device_map=placement, trust_remote_code=False
        )
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        # In place of the checkpoint's own, whose sampling and penalties would otherwise fill in.
        self.model.generation_config = GenerationConfig(
            do_sample=False, eos_token_id=sorted(self.ends), pad_token_id=self.tokenizer.pad_token_id
        )

    def __call__(
        self, conversations: Sequence[list[dict[str, str]]], max_new_tokens: int
    ) -> list[tuple[str, bool]]:
        """Each reply, and whether it ended within the limit."""
        inputs = self.tokenizer.apply_chat_template(
            conversations,
            add_generation_prompt=True,
            enable_thinking=False,
            padding=True,
            return_tensors="pt",
        ).to(self.model.device)
        outputs = self.model.generate(**inputs, max_new_tokens=max_new_tokens)
        return [
            (self.tokenizer.decode(tokens, skip_special_tokens=True), not self.ends.isdisjoint(tokens))
            for tokens in outputs[:, inputs["input_ids"].shape[1] :].tolist()
        ]
