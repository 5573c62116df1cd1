"""Qwen2-Audio at any size with random weights: the real class and processor, and a byte-level vocabulary."""

from pathlib import Path
from typing import Any

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    Qwen2AudioConfig,
    Qwen2AudioForConditionalGeneration,
    Qwen2AudioProcessor,
    Qwen2Tokenizer,
    WhisperFeatureExtractor,
)

CONTROL_TOKENS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|AUDIO|>",
    "<|audio_bos|>",
    "<|audio_eos|>",
]


def byte_vocabulary() -> dict[str, int]:
    return {byte: index for index, byte in enumerate(sorted(ByteLevel.alphabet()))}


def qwen_tokenizer(
    control_tokens: list[str], texts: list[str] | None = None, size: int = 0, **named: Any
) -> Any:
    """Single bytes, and up to `size` tokens in all with merges learnt from `texts`."""
    tokenizer = Qwen2Tokenizer(vocab=byte_vocabulary(), merges=[], **named)
    if texts:
        tokenizer = tokenizer.train_new_from_iterator(texts, size, show_progress=False)
    tokenizer.add_special_tokens({"extra_special_tokens": control_tokens})
    return tokenizer


def write_qwen2_audio(
    folder: Path,
    text: dict[str, Any],
    audio: dict[str, Any],
    tokenizer: Any = None,
    dtype: torch.dtype = torch.float32,
    device: str = "cpu",
) -> Path:
    """`text` and `audio` are config settings. The generation config is the published, biased one."""
    tokenizer = tokenizer or qwen_tokenizer(CONTROL_TOKENS)
    pad, _, end, placeholder = tokenizer.convert_tokens_to_ids(CONTROL_TOKENS[:4])
    config = Qwen2AudioConfig(
        text_config={"model_type": "qwen2", "vocab_size": len(tokenizer), "eos_token_id": end} | text,
        audio_config={"model_type": "qwen2_audio_encoder", "num_mel_bins": 128} | audio,
        audio_token_index=placeholder,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = Qwen2AudioForConditionalGeneration._from_config(config, dtype=dtype)
    model.generation_config.update(
        do_sample=True,
        temperature=0.7,
        top_k=20,
        top_p=0.5,
        repetition_penalty=1.1,
        eos_token_id=[pad, end],
        pad_token_id=pad,
    )
    model.save_pretrained(folder)
    extractor = WhisperFeatureExtractor(
        feature_size=config.audio_config.num_mel_bins, return_attention_mask=True
    )
    Qwen2AudioProcessor(extractor, tokenizer).save_pretrained(folder)
    return folder
