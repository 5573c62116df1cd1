"""Datamodules. Each yields batches of utterances with waveforms, so any of them feeds any module."""

from cs_lightning.datamodules.base import SpeechDataModule
from cs_lightning.datamodules.cs_dialogue import CSDialogueDataModule, JoinedCSDialogueDataModule
from cs_lightning.datamodules.cs_fleurs import CSFleursDataModule
from cs_lightning.datamodules.emilia import EmiliaDataModule
from cs_lightning.datamodules.hugging_face import HuggingFaceDataModule
from cs_lightning.datamodules.joined import JoinedDataModule
from cs_lightning.datamodules.manifest import ManifestDataModule
from cs_lightning.datamodules.mixture import MixtureDataModule
from cs_lightning.datamodules.switchlingua import SwitchLinguaDataModule

__all__ = [
    "CSDialogueDataModule",
    "CSFleursDataModule",
    "EmiliaDataModule",
    "HuggingFaceDataModule",
    "JoinedCSDialogueDataModule",
    "JoinedDataModule",
    "ManifestDataModule",
    "MixtureDataModule",
    "SpeechDataModule",
    "SwitchLinguaDataModule",
]
