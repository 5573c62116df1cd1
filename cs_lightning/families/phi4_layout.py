"""Phi-4-multimodal's published config and tensor names, in terms of transformers' own classes."""

import re
from typing import Any

from torch import Tensor
from transformers import Phi4MultimodalAudioConfig, Phi4MultimodalConfig

_AUDIO_RENAMES = {
    "attention_dim": "hidden_size",
    "attention_heads": "num_attention_heads",
    "linear_units": "intermediate_size",
    "depthwise_seperable_out_channel": "depthwise_separable_out_channel",
}
_TENSOR_RENAMES = (
    (r"(feed_forward_(?:in|out))\.net\.0\.linear", r"\1.gate_up_proj"),
    (r"(feed_forward_(?:in|out))\.net\.2", r"\1.down_proj"),
    (r"self_attn\.linear_([qkvo])(?:ut)?\.", r"self_attn.\1_proj."),
    (r"audio_projection\.speech\.0", "up_proj_for_speech"),
    (r"audio_projection\.speech\.2", "down_proj_for_speech"),
    (r"audio_projection\.vision\.0", "up_proj_for_vision_speech"),
    (r"audio_projection\.vision\.2", "down_proj_for_vision_speech"),
    (r"img_projection\.0", "img_projection_up"),
    (r"img_projection\.2", "img_projection_down"),
    (r"glb_GN$", "global_img_feature_extensor"),
    (r"sub_GN$", "sub_img_feature_extensor"),
)
_BASE = ".base_layer.weight"


def _own_fields(config_class: type, settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in config_class.__annotations__}


def native_config(published: dict[str, Any]) -> Phi4MultimodalConfig:
    """The native class would parse the published file too, but with wrong defaults for the encoder."""
    encoder = published["audio_processor"]["config"]
    audio = _own_fields(Phi4MultimodalAudioConfig, encoder)
    audio |= {new: encoder[old] for old, new in _AUDIO_RENAMES.items()}
    audio["bias_max_distance"] = encoder["relative_attention_bias_args"]["t5_bias_max_distance"]
    audio["nemo_conv_channels"] = encoder["nemo_conv_settings"]["conv_channels"]
    text = _own_fields(Phi4MultimodalConfig, published)
    text |= {name: published[name] for name in ("rope_scaling", "rope_theta", "partial_rotary_factor")}
    text |= {"audio_config": audio, "eos_token_id": None}
    return Phi4MultimodalConfig(**text)


def native_weights(tensors: dict[str, Tensor], published: dict[str, Any]) -> dict[str, Tensor]:
    """Rename the tensors, merge the speech LoRA in float32, and drop the vision LoRA.

    The speech LoRA is part of the speech model. Merged, it stays on in the frozen policy and in exports.
    Anything unknown keeps its name, so that strict loading reports it.
    """
    scale = published["speech_lora"]["lora_alpha"] / published["speech_lora"]["r"]
    rest = dict(tensors)
    for layer in [name.removesuffix(_BASE) for name in tensors if name.endswith(_BASE)]:
        down, up = (rest.pop(f"{layer}.lora_{side}.speech.weight").float() for side in "AB")
        rest[f"{layer}.weight"] = rest.pop(layer + _BASE).float().addmm(up, down, alpha=scale)
        for side in "AB":
            rest.pop(f"{layer}.lora_{side}.vision.weight", None)
    return {_native_name(name): tensor for name, tensor in rest.items()}


def _native_name(name: str) -> str:
    for pattern, replacement in _TENSOR_RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
