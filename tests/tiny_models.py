"""Tiny random checkpoints of every family, in their hub layouts. Large weights expose masking errors."""

import json
import re

import torch
import transformers as hf
from safetensors.torch import save_file

from benchmarks.random_qwen import byte_vocabulary, qwen_tokenizer, write_qwen2_audio

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}
ENCODER = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
LANGUAGES = ["en", "zh", "de", "es", "ru", "ar", "ja", "ko", "fr", "it", "pt", "hi"]


def qwen2_audio(folder):
    return write_qwen2_audio(folder, TEXT, ENCODER | {"initializer_range": 0.2})


def whisper(folder, merges=(), time_tokens=0):
    vocabulary = byte_vocabulary()
    vocabulary |= {a + b: index for index, (a, b) in enumerate(merges, len(vocabulary))}
    tokenizer = hf.WhisperTokenizer(vocab=vocabulary, merges=list(merges))
    names = ["startoftranscript", *LANGUAGES, "translate", "transcribe", "startofprev", "notimestamps"]
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in [*names, "endoftext"]}
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), ids["endoftext"])
    ends["decoder_start_token_id"] = ids["startoftranscript"]
    decoder = {"decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 32}
    config = hf.WhisperConfig(
        vocab_size=len(tokenizer) + time_tokens, init_std=0.3, **ENCODER, **decoder, **ends
    )
    torch.manual_seed(0)
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        is_multilingual=True,
        lang_to_id={f"<|{name}|>": ids[name] for name in LANGUAGES},
        task_to_id={name: ids[name] for name in ("translate", "transcribe")},
        no_timestamps_token_id=ids["notimestamps"],
        prev_sot_token_id=ids["startofprev"],
        suppress_tokens=[
            *tokenizer.encode('"<>:()', add_special_tokens=False),
            *(ids[name] for name in names),
        ],
        begin_suppress_tokens=[*tokenizer.encode(" ", add_special_tokens=False), ids["endoftext"]],
        max_length=448,
        **ends,
    )
    model.save_pretrained(folder)
    hf.WhisperProcessor(hf.WhisperFeatureExtractor(), tokenizer).save_pretrained(folder)
    return folder


def whole_whisper(folder):
    """With time tokens, and with rare tokens whose ids new ones can take."""
    return whisper(folder, [(a, b) for a in "QXZ" for b in "abcdefghijklmnopqrst"], 1501)


def qwen3_asr(folder):
    named = {
        "audio_token": "<|audio_pad|>",
        "audio_bos_token": "<|audio_start|>",
        "audio_eos_token": "<|audio_end|>",
    }
    tokenizer = qwen_tokenizer(["<|im_start|>", "<|im_end|>"], **named)
    tokenizer.add_tokens(["<asr_text>"])
    ends = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])
    config = hf.Qwen3ASRConfig(
        text_config={
            "model_type": "qwen3",
            "vocab_size": len(tokenizer),
            "head_dim": 16,
            "tie_word_embeddings": True,
        }
        | TEXT,
        audio_config={"output_dim": 32, "downsample_hidden_size": 4, "initializer_range": 0.2} | ENCODER,
        audio_token_id=tokenizer.audio_token_id,
        eos_token_id=ends,
        pad_token_id=ends[1],
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    hf.Qwen3ASRForConditionalGeneration(config).save_pretrained(folder)
    hf.Qwen3ASRProcessor(hf.Qwen3ASRFeatureExtractor(), tokenizer).save_pretrained(folder)
    return folder


PHI4_NAMES = {
    r"(feed_forward_\w+)\.gate_up_proj": r"\1.net.0.linear",
    r"(feed_forward_\w+)\.down_proj": r"\1.net.2",
    r"(encoders\.\d+\.self_attn)\.o_proj": r"\1.linear_out",
    r"(encoders\.\d+\.self_attn)\.([qkv])_proj": r"\1.linear_\2",
    "up_proj_for_speech": "audio_projection.speech.0",
    "down_proj_for_speech": "audio_projection.speech.2",
    "up_proj_for_vision_speech": "audio_projection.vision.0",
    "down_proj_for_vision_speech": "audio_projection.vision.2",
    "img_projection_up": "img_projection.0",
    "img_projection_down": "img_projection.2",
    "global_img_feature_extensor": "glb_GN",
    "sub_img_feature_extensor": "sub_GN",
}


def phi4(folder):
    """The published layout. `native/` holds the model that it must equal, which the loader never reads."""
    tokenizer = hf.GPT2Tokenizer(vocab=byte_vocabulary(), merges=[])
    tokenizer.add_special_tokens(
        {"extra_special_tokens": ["<|endoftext11|>", "<|user|>", "<|end|>", "<|assistant|>"]}
    )
    pad, placeholder, end = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|endoftext11|>", "<|end|>"])
    text = TEXT | {"vocab_size": len(tokenizer), "tie_word_embeddings": True, "sliding_window": 262144}
    text |= {"partial_rotary_factor": 0.75, "rope_theta": 10000.0, "bos_token_id": pad, "pad_token_id": pad}
    text |= {"max_position_embeddings": 131072, "original_max_position_embeddings": 4096}
    rope = {"type": "longrope", "short_factor": [1.0] * 3, "long_factor": [1.0, 2.0, 4.0]}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    audio = {"num_blocks": 1, "ext_pw_out_channel": 16, "audio_token_id": placeholder}
    widths = dict.fromkeys(("hidden_size", "depthwise_separable_out_channel", "nemo_conv_channels"), 16)
    widths |= {
        "intermediate_size": 24,
        "num_attention_heads": 2,
        "bias_max_distance": 500,
        "initializer_range": 0.2,
    }
    config = hf.Phi4MultimodalConfig(
        **text,
        rope_scaling=dict(rope),
        audio_config=audio | widths,
        vision_config=vision,
        eos_token_id=[pad, end],
    )
    torch.manual_seed(0)
    model = hf.Phi4MultimodalForCausalLM(config)
    model.save_pretrained(folder / "native")
    tensors = {}
    for name, tensor in model.state_dict().items():
        if re.fullmatch(r"model\.layers\..*_proj\.weight", name):
            stem = name.removesuffix(".weight")
            for adapter in ("vision", "speech"):
                down = tensors[f"{stem}.lora_A.{adapter}.weight"] = torch.randn(2, tensor.shape[1]) * 0.2
                up = tensors[f"{stem}.lora_B.{adapter}.weight"] = torch.randn(tensor.shape[0], 2) * 0.2
            tensors[f"{stem}.base_layer.weight"] = tensor - 2 * up @ down
        elif name != "lm_head.weight":
            for pattern, replacement in PHI4_NAMES.items():
                name = re.sub(pattern, replacement, name)
            tensors[name] = tensor
    save_file(tensors, folder / "model-00001-of-00001.safetensors")
    encoder = audio | {"attention_dim": 16, "attention_heads": 2, "linear_units": 24}
    encoder |= {"depthwise_seperable_out_channel": 16, "nemo_conv_settings": {"conv_channels": 16}}
    encoder["relative_attention_bias_args"] = {"t5_bias_max_distance": 500, "type": "t5"}
    published = text | {
        "model_type": "phi4mm",
        "rope_scaling": rope,
        "eos_token_id": pad,
        "vision_config": vision,
    }
    published |= {"audio_processor": {"config": encoder}, "speech_lora": {"r": 2, "lora_alpha": 4}}
    published |= {
        "auto_map": {"AutoConfig": "configuration_phi4mm.Phi4MMConfig"},
        "_attn_implementation": "flash_attention_2",
    }
    (folder / "config.json").write_text(json.dumps(published))
    tokenizer.save_pretrained(folder)
    return folder


def meralion(folder):
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = hf.GemmaTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=[])
    tokenizer.add_special_tokens(
        {"extra_special_tokens": ["<start_of_turn>", "<end_of_turn>", "<SpeechHere>"]}
    )
    # Caps low enough to matter at this size.
    text = TEXT | {
        "vocab_size": len(tokenizer),
        "head_dim": 16,
        "query_pre_attn_scalar": 16,
        "model_type": "gemma2",
    }
    text |= {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "sliding_window": 4096}
    speech = ENCODER | {
        "model_type": "whisper",
        "num_mel_bins": 128,
        "init_std": 0.3,
        "decoder_attention_heads": 2,
    }
    torch.manual_seed(0)
    linear = torch.nn.Linear
    parts = {
        "speech_encoder": hf.models.whisper.modeling_whisper.WhisperEncoder(hf.WhisperConfig(**speech)),
        "ln_speech": torch.nn.LayerNorm(16),
        "speech_audio_adapter.mlp_adapter.0": linear(240, 80),
        "speech_audio_adapter.gate_proj": linear(80, 80),
        "speech_audio_adapter.pool_proj": linear(80, 80),
        "speech_audio_adapter.out_proj": linear(80, 32),
        "text_decoder.model": hf.Gemma2Model(hf.Gemma2Config(**text)),
    }
    torch.nn.init.normal_(parts["ln_speech"].weight, 1, 0.3)
    tensors = {
        f"{prefix}.{name}": t for prefix, part in parts.items() for name, t in part.state_dict().items()
    }
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "meralion2",
        "auto_map": {"AutoConfig": "configuration_meralion2.MERaLiON2Config"},
        "speech_config": speech,
        "text_config": text | {"cache_implementation": "hybrid", "use_cache": False},
        "speech_mlp_scale_factor": 15,
        "speech_token_index": tokenizer.convert_tokens_to_ids("<SpeechHere>"),
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer.save_pretrained(folder)
    return folder


BUILDERS = {
    build.__name__: build for build in (qwen2_audio, whisper, whole_whisper, qwen3_asr, phi4, meralion)
}
