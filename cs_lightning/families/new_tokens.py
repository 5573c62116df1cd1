"""Tokens for the letters and syllables of a script that Whisper spells in bytes.

They take the ids of the vocabulary's rarest tokens, since runtimes read any id past its end as a time.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import regex
import torch
from tokenizers import Tokenizer, models, trainers
from torch import Tensor
from transformers import TokenizersBackend

from cs_lightning.families.settings import update_json

TOKENS_PER_LETTER = 1.8  # Above this a script is spelled in bytes. Chinese and Hindi stay below.
FEWEST_USES = 20
_LEAD_BYTE_SHARE = 0.1
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)


def _encode(tokenizer: Any, text: str) -> list[int]:
    return tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids


def learn_tokens(
    tokenizer: Any, texts: Sequence[str], scripts: Iterable[str], most: int, reserved: Collection[int]
) -> dict[str, int]:
    """Up to about `most` tokens with their ids, by BPE. No id of `texts`, or in `reserved`, is taken."""
    words: list[str] = []
    for script in scripts:
        pattern = regex.compile(rf" ?\p{{Script={script}}}[\p{{Script={script}}}\u200c\u200d]*")
        runs = [run for text in texts for run in pattern.findall(f" {text}")]
        if len(_encode(tokenizer, "".join(runs))) > TOKENS_PER_LETTER * sum(len(r.strip()) for r in runs):
            words += runs
    if len(words) < FEWEST_USES:
        return {}
    learner = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(vocab_size=most, min_frequency=FEWEST_USES, show_progress=False)
    learner.train_from_iterator(words, trainer)
    pieces = sorted(piece for piece in learner.get_vocab() if len(_encode(tokenizer, piece)) > 1)
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary, merges = spec["model"]["vocab"], spec["model"]["merges"]
    # A token that no other is built on can go without changing how anything else is spelled.
    leaves = {vocabulary[a + b] for a, b in merges} - {vocabulary[part] for part in chain(*merges)}
    used = {token for text in (*texts, *pieces) for token in _encode(tokenizer, f" {text} {text}")}
    return dict(zip(pieces, sorted(leaves - used - set(reserved), reverse=True), strict=False))


def extended_tokenizer(tokenizer: Any, tokens: Mapping[str, int]) -> Any:
    spec, taken = json.loads(tokenizer.backend_tokenizer.to_str()), set(tokens.values())
    vocabulary = {name: index for name, index in spec["model"]["vocab"].items() if index not in taken}
    spec["model"]["merges"] = [[a, b] for a, b in spec["model"]["merges"] if a + b in vocabulary]
    spec["model"]["vocab"] = vocabulary | dict(tokens)
    # Added tokens match before text is split at a script's vowel signs. They keep these ids.
    spec["added_tokens"] += [{"id": index, "content": piece, **_FLAGS} for piece, index in tokens.items()]
    return TokenizersBackend(tokenizer_object=Tokenizer.from_str(json.dumps(spec)))


def starting_embeddings(tokenizer: Any, pieces: Iterable[str], embeddings: Tensor) -> Tensor:
    """For each piece, the mean of its bytes' embeddings, without the lead bytes that all pieces share."""
    spellings = [_encode(tokenizer, piece) for piece in pieces]
    uses = Counter(chain(*spellings))
    telling = [[t for t in ids if uses[t] < _LEAD_BYTE_SHARE * uses.total()] or ids for ids in spellings]
    return torch.stack([embeddings[ids].float().mean(0) for ids in telling]).to(embeddings.dtype)


def write_extended(folder: Path, tokenizer: Any, tokens: Mapping[str, int]) -> None:
    """Replace the vocabulary in a saved model's tokenizer files by that of the extended `tokenizer`."""
    backend = tokenizer.backend_tokenizer
    backend.save(str(folder / "tokenizer.json"))
    backend.model.save(str(folder))
    config = folder / "tokenizer_config.json"
    if listed := config.exists() and json.loads(config.read_bytes()).get("added_tokens_decoder"):
        added = {str(index): {"content": piece, **_FLAGS} for piece, index in tokens.items()}
        update_json(config, {"added_tokens_decoder": added | listed})
