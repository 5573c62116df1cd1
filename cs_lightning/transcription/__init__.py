"""Transcribing recordings of any length with a trained or untrained model."""
