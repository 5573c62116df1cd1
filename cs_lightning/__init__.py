"""Train audio LLMs to transcribe code-switched speech."""
