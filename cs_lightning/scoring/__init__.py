"""Scores with confidence intervals, and comparisons of systems. Nothing here imports torch."""
