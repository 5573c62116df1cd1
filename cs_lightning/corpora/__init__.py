"""Corpora and users' recordings as utterances, without torch."""

from cs_lightning.corpora.layouts import read_utterances
from cs_lightning.corpora.manifest import write_manifest

__all__ = ["read_utterances", "write_manifest"]
