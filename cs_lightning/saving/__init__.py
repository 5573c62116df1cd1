"""Checkpoints, exports, and turning any `pretrained` into a loaded family."""
