"""The fast path: a prompt is computed once, however many completions share it."""
