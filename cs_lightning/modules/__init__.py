"""The training methods, as LightningModules."""

from cs_lightning.modules.base import SpeechModule
from cs_lightning.modules.dpo import DPOModule
from cs_lightning.modules.grpo import GRPOModule
from cs_lightning.modules.sft import SFTModule
from cs_lightning.modules.two_pass import TwoPassGRPOModule, TwoPassRefine
from cs_lightning.modules.whisper_sft import WhisperSFTModule

__all__ = [
    "DPOModule",
    "GRPOModule",
    "SFTModule",
    "SpeechModule",
    "TwoPassGRPOModule",
    "TwoPassRefine",
    "WhisperSFTModule",
]
