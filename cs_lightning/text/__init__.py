"""Text without torch: pairs and scripts, normalising, alignment, failure modes."""
