"""Holding out validation data, and drawing subsets. Neither depends on the order of the rows."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from cs_lightning.corpora.packed import take
from cs_lightning.errors import UserError
from cs_lightning.text.normalize import characters
from cs_lightning.utterance import Utterance

log = logging.getLogger(__name__)

MIN_SPEAKERS = 8  # With fewer, training cannot spare a voice.


def rank(key: str, seed: object = "") -> int:
    """A random number that is the same on every machine."""
    return int.from_bytes(hashlib.blake2b(f"{seed}|{key}".encode(), digest_size=8).digest())


def sentence(utterance: Utterance) -> int:
    """Equal for references that are scored alike."""
    return rank(characters(utterance.reference))


def held_out(sizes: Counter[int], target: float, most: float = float("inf")) -> set[int]:
    """The lowest keys, until their sizes add up to `target` without passing `most`. Never all of them."""
    chosen, total = set[int](), 0
    for key in sorted(sizes):
        if total >= target or len(chosen) == len(sizes) - 1:
            break
        if total + sizes[key] <= most:
            chosen.add(key)
            total += sizes[key]
    return chosen


def hold_out(utterances: Sequence[Utterance], size: int) -> tuple[Sequence[Utterance], Sequence[Utterance]]:
    """(train, validation), with about `size` utterances in validation and no sentence in both.

    Whole groups are held out where the data has them, else whole speakers where there are enough, else
    sentences. The choice takes no seed, so runs share their validation set and can follow one another.
    """
    sentences, groups, speakers = [], [], []
    for utterance in utterances:
        sentences.append(key := sentence(utterance))
        groups.append(key if utterance.group is None else rank(utterance.group, "group"))
        speakers.append(utterance.speaker and rank(utterance.speaker, "speaker"))
    ways = [(sentences, 2 * size), (sentences, len(utterances))]
    if groups != sentences:
        ways.insert(0, (groups, max(2 * size, len(utterances) // 2)))
    elif all(speakers) and len(set(speakers)) >= MIN_SPEAKERS:
        ways.insert(0, ([speaker or 0 for speaker in speakers], max(2 * size, len(utterances) // 7)))
    for keys, most in ways:
        sizes = Counter(keys)
        chosen = held_out(sizes, size, 2 * size)
        if sum(sizes[key] for key in chosen) < size / 2:
            chosen = held_out(sizes, size, most)
        train = [index for index, key in enumerate(keys) if key not in chosen]
        trained = {sentences[index] for index in train}
        val = [index for index, key in enumerate(keys) if key in chosen and sentences[index] not in trained]
        repeats = len(keys) - len(train) - len(val)
        if val and len(val) >= repeats:
            if repeats:
                log.info(
                    "%d held-out utterances are not validated on: training has their sentences.", repeats
                )
            return take(utterances, train), take(utterances, val)
    raise UserError("the training data has one sentence, so none can be held out; add more, or give `val`.")


def draw_evenly(utterances: Iterable[Utterance], count: int | None, seed: object) -> list[Utterance]:
    """`count` utterances (None: all), as equally from each pair as they allow. Fewer are a subset of more."""
    by_pair = defaultdict(list)
    for utterance in sorted(utterances, key=lambda utterance: rank(utterance.id, seed)):
        by_pair[utterance.pair].append(utterance)
    rounds = zip_longest(*(by_pair[pair] for pair in sorted(by_pair)))
    return [utterance for utterance in chain.from_iterable(rounds) if utterance][:count]
