"""Rejected transcripts for DPO. Importing this loads neither torch nor a model."""

from cs_lightning.preferences.local import LocalTranslator
from cs_lightning.preferences.own_samples import OwnSamples
from cs_lightning.preferences.rules import RuleMade
from cs_lightning.preferences.server import ServerTranslator
from cs_lightning.preferences.source import Context, Rejected, Source

__all__ = ["Context", "LocalTranslator", "OwnSamples", "Rejected", "RuleMade", "ServerTranslator", "Source"]
