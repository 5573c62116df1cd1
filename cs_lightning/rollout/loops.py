"""Telling that greedy output loops, and decoding its window another way."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from cs_lightning.families import Family, Prompt
from cs_lightning.rollout.generation import SequenceState, TokenGenerator
from cs_lightning.rollout.logits import keyed_uniforms
from cs_lightning.text.failures import has_loop

_LOOP_REPEATS, _LOOP_TOKENS = 3, 16
_COMPRESSION = 2.4  # People repeat themselves too, but not so much that the text shrinks this far.
TEMPERATURES, SAMPLES = (0.4, 0.8), 4


def _period(tokens: Sequence[int]) -> int | None:
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        tail = tokens[-max(_LOOP_REPEATS * period, _LOOP_TOKENS) :]
        if len(tail) >= _LOOP_TOKENS and tail[period:] == tail[:-period]:
            return period
    return None


def ends_in_loop(tokens: Sequence[int]) -> bool:
    """Whether the last tokens are one phrase over and over, so that more of them would add nothing."""
    return _period(tokens) is not None


def loops(family: Family, sample: SequenceState) -> bool:
    """Whether it repeats itself up to its limit or, if it ends, for most of its length."""
    if not sample.finished and ends_in_loop(sample.tokens):
        return True
    text = family.detokenize(sample.tokens)
    shrinks = len(text.encode()) > _COMPRESSION * len(zlib.compress(text.encode()))
    return (shrinks or not sample.finished) and has_loop(text)


def without_repeats(sample: SequenceState) -> SequenceState:
    """The sample up to the end of its loop's first round."""
    tokens = sample.tokens
    for end in range(_LOOP_TOKENS, len(tokens) + 1):
        if period := _period(tokens[:end]):
            while end > period and tokens[end - 1] == tokens[end - 1 - period]:
                end -= 1
            return replace(sample, tokens=tokens[:end], finished=False)
    return sample


def decode_again(
    generator: TokenGenerator, prompts: Sequence[Prompt], looping: Sequence[SequenceState]
) -> list[SequenceState]:
    """For each prompt, the likeliest of a few samples that end without a loop, at the lowest temperature
    that gives one. Failing that, its greedy output without the repeats. Every window gets the same draws.
    """
    found: dict[int, SequenceState] = {}
    for temperature in TEMPERATURES:
        if not (waiting := [index for index in range(len(prompts)) if index not in found]):
            break
        limits = [looping[index].limit for index in waiting]
        draws = keyed_uniforms([("loop", n) for n in range(SAMPLES)], 1, max(limits)).transpose(0, 1)
        groups = generator(
            [prompts[i] for i in waiting], limits, draws.expand(len(limits), -1, -1), temperature
        )
        for index, group in zip(waiting, groups, strict=True):
            if whole := [
                s for s in group if s.finished and not has_loop(generator.family.detokenize(s.tokens))
            ]:
                found[index] = max(whole, key=lambda sample: fmean(sample.log_probs))
    return [found.get(index) or without_repeats(sample) for index, sample in enumerate(looping)]
