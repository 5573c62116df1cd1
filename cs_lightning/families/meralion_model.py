"""MERaLiON-2 rebuilt from transformers' Whisper encoder and Gemma 2, under the published tensor names."""

from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.functional import silu
from transformers import Gemma2Config, Gemma2ForCausalLM, PreTrainedConfig, PreTrainedModel, WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder


class Meralion2Config(PreTrainedConfig):
    """The published config, with its two parts as their own classes."""

    model_type = "meralion2"
    sub_configs_defaults: ClassVar[dict[str, Any]] = {
        "speech_config": WhisperConfig,
        "text_config": Gemma2Config,
    }

    speech_config: Any = None
    text_config: Any = None
    speech_mlp_scale_factor: int = 15
    speech_token_index: int = 255999
    tie_word_embeddings: bool = True


class Adapter(nn.Module):
    """Turns `(tokens, joined frames × encoder width)` into decoder embeddings."""

    def __init__(self, joined_width: int, inner: int, width: int) -> None:
        super().__init__()
        self.mlp_adapter = nn.Sequential(nn.Linear(joined_width, inner), nn.SiLU())
        self.gate_proj = nn.Linear(inner, inner)
        self.pool_proj = nn.Linear(inner, inner)
        self.out_proj = nn.Linear(inner, width)

    def forward(self, joined: Tensor) -> Tensor:
        states = self.mlp_adapter(joined)
        return self.out_proj(silu(self.gate_proj(states)) * self.pool_proj(states))


class Meralion2Model(PreTrainedModel):
    """Holds the parts. The family drives them, so there is no `forward`."""

    config_class = Meralion2Config
    _supports_sdpa = True

    def __init__(self, config: Meralion2Config) -> None:
        super().__init__(config)
        width = config.speech_config.d_model
        self.speech_encoder = WhisperEncoder(config.speech_config)
        self.ln_speech = nn.LayerNorm(width)
        self.speech_audio_adapter = Adapter(
            width * config.speech_mlp_scale_factor, 5 * width, config.text_config.hidden_size
        )
        config.text_config._attn_implementation = "eager"
        self.text_decoder = Gemma2ForCausalLM(config.text_config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.text_decoder.get_input_embeddings()

    def get_output_embeddings(self) -> nn.Module:
        return self.text_decoder.lm_head
