"""Datamodules. Each yields batches of utterances with waveforms, so any of them feeds any module."""

from cs_lightning.datamodules.base import SpeechDataModule
from cs_lightning.datamodules.cs_fleurs import CSFleursDataModule
from cs_lightning.datamodules.manifest import ManifestDataModule

__all__ = ["CSFleursDataModule", "ManifestDataModule", "SpeechDataModule"]
