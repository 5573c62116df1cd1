"""From audio to text: the one greedy path behind validation, testing and `transcribe`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cs_lightning.audio.segmentation import Segmenter, cut_at_pauses, cut_in_two
from cs_lightning.errors import UserError
from cs_lightning.families import Family, Prompt
from cs_lightning.instructions import Instructions
from cs_lightning.prediction import Completion, Prediction
from cs_lightning.rollout.encoder_cache import EncoderCache
from cs_lightning.rollout.generation import SequenceState, TokenGenerator
from cs_lightning.rollout.loops import decode_again, ends_in_loop, loops
from cs_lightning.rollout.options import MAX_NEW_TOKENS, DecodingOptions, StoredInstructions
from cs_lightning.rollout.padding import ReusedPadding
from cs_lightning.text.markup import remove_markup
from cs_lightning.text.pairs import Pair
from cs_lightning.text.transcript import extract_transcript, is_well_formed
from cs_lightning.utterance import SAMPLE_RATE, Utterance, Waveform

SILENCE = 1e-4  # -80 dB. Models invent speech in a window that holds none.
SPARE_TOKENS = 16  # On top of a limit for each second.
HEADROOM = 1.25  # A transcript may be this much longer than the references suggest.
SPLIT_FROM_SECONDS = 6.0  # No shorter window holds more speech than a model has tokens for.


class Segment(NamedTuple):
    """One window of a recording. Times are seconds from the recording's start."""

    start: float
    end: float
    completion: Completion


@dataclass
class Transcript:
    """`error` says why the audio could not be read, and is None when it could."""

    utterance: Utterance
    segments: list[Segment] = field(default_factory=list)
    error: str | None = None

    @property
    def text(self) -> str:
        return " ".join(filter(None, (segment.completion.transcript for segment in self.segments)))

    @property
    def looped(self) -> bool:
        return any(segment.completion.looped for segment in self.segments)

    def prediction(self) -> Prediction:
        made = Prediction.of(self.utterance, self.text, self.raw)
        return made._replace(error=self.error, looped=self.looped)

    @property
    def raw(self) -> str:
        return " ".join(filter(None, (segment.completion.raw for segment in self.segments)))


class Window(NamedTuple):
    """A piece of a recording or, with no waveform, its end."""

    transcript: Transcript
    waveform: "Waveform | None" = None


WindowDecoder = Callable[[Sequence[Waveform], Sequence[Pair]], list[list[Segment]]]


class Recognizer:
    """A model on its device, with all that it takes to prompt it and read its output.

    Args:
        instructions: By default the prompts that `options` holds.
        max_cache_tokens: The size of KV cache to plan for.
        encoder_cache_bytes: Main memory that keeps encoder outputs.
        segmenter: By default recordings are cut at pauses, within `options.max_seconds`.
    """

    def __init__(
        self,
        family: Family,
        options: DecodingOptions,
        instructions: Instructions | None = None,
        max_cache_tokens: int = 16384,
        encoder_cache_bytes: int = 0,
        cuda_graphs: bool = True,
        segmenter: Segmenter | None = None,
    ) -> None:
        self.family, self.options = family, options
        self.instructions = instructions or StoredInstructions(options)
        self.tagged = self.instructions.tagged and family.follows_instructions
        self.encoder = EncoderCache(family, encoder_cache_bytes)
        self.generator = TokenGenerator(family, max_cache_tokens, cuda_graphs=cuda_graphs)
        self.padding = ReusedPadding(self.generator, options.reuse_padding)
        self.max_seconds = min(options.max_seconds, family.max_seconds)
        self.segmenter = segmenter or partial(cut_at_pauses, max_seconds=self.max_seconds)
        trained = {Pair.parse(pair): code for pair, code in (options.languages or {}).items() if code}
        family.use_language(options.language, trained)

    def to_completion(self, sample: SequenceState) -> Completion:
        raw = self.family.detokenize(sample.tokens[: len(sample.tokens) - sample.finished])
        well_formed = is_well_formed(raw) if self.tagged else sample.finished
        return Completion(tuple(sample.tokens), raw, extract_transcript(raw), sample.finished, well_formed)

    def to_target(self, transcript: str) -> Completion:
        """The completion that a model should give for `transcript`."""
        transcript = remove_markup(transcript)
        raw = f"<answer>{transcript}</answer>" if self.tagged else transcript
        return Completion(self.family.target(raw), raw, transcript)

    def limit(self, waveform: Waveform, reference: str | None = None) -> int:
        """The most new tokens for this clip. In training, they always leave room for its `reference`."""
        if (rate := self.options.max_tokens_per_second) is None:
            return self.options.max_new_tokens
        tokens = rate * len(waveform) / SAMPLE_RATE
        if reference is not None and len(target := self.to_target(reference).tokens) > tokens:
            tokens = HEADROOM * len(target)
        return min(self.options.max_new_tokens, SPARE_TOKENS + int(tokens))

    def raise_limit_for(self, utterances: Sequence[Utterance]) -> None:
        """Raise the limit for each second to what nearly all of these measured references need."""
        if (rate := self.options.max_tokens_per_second) is not None and utterances:
            rates = [
                (HEADROOM * len(self.to_target(u.reference).tokens) - SPARE_TOKENS) / (u.seconds or np.inf)
                for u in utterances[:: -(-len(utterances) // 2000)]
            ]
            needed = float(np.ceil(np.quantile(rates, 0.99)))
            self.options = replace(self.options, max_tokens_per_second=max(rate, needed))

    def fits(self, prompt: Prompt, reference: str) -> bool:
        """Whether a sample could be the whole reference."""
        most = max(self.options.max_new_tokens, MAX_NEW_TOKENS)
        return len(self.to_target(reference).tokens) <= min(self._room(len(prompt.tokens)), most)

    def transcribe(
        self,
        recordings: Iterable[tuple[Utterance, Iterable[Waveform]]],
        pools: Callable[[Iterator[Window]], Iterable[list[Window]]] = lambda windows: [list(windows)],
        decode: WindowDecoder | None = None,
    ) -> Iterator[Transcript]:
        """A transcript of each utterance's chunks of audio, however long, in order.

        `pools` says which windows go to `decode` together. By default all go to `decode_windows` at once.
        """
        for pool in pools(chain.from_iterable(starmap(self._windows, recordings))):
            waveforms = [window.waveform for window in pool if window.waveform is not None]
            pairs = [window.transcript.utterance.pair for window in pool if window.waveform is not None]
            decoded = iter((decode or self.decode_windows)(waveforms, pairs))
            for transcript, waveform in pool:
                if waveform is None:
                    yield transcript
                else:
                    _extend(transcript.segments, next(decoded))

    def _windows(self, utterance: Utterance, chunks: Iterable[Waveform]) -> Iterator[Window]:
        transcript = Transcript(utterance)
        try:
            yield from (Window(transcript, waveform) for waveform in self.segmenter(chunks))
        except UserError as error:
            transcript.error = str(error)
        yield Window(transcript)

    def decode_windows(self, waveforms: Sequence[Waveform], pairs: Sequence[Pair]) -> list[list[Segment]]:
        """The greedy transcript of each clip that the model accepts whole. Silence gives an empty one.

        It has several segments where the clip holds more speech than one completion has tokens for.
        With `redecode_loops`, a long clip that loops is halved too, and a short one is sampled.
        """
        results = [[Segment(0.0, len(w) / SAMPLE_RATE, Completion((), "", ""))] for w in waveforms]
        spoken = [index for index, w in enumerate(waveforms) if np.abs(w).max(initial=0) >= SILENCE]
        clips = [waveforms[index] for index in spoken]
        requests = [self.instructions.evaluation(pairs[index]) for index in spoken]
        self.padding.before_decoding(clips, requests)
        prompts = list(map(self.family.prompt, self.encoder(clips), requests))
        samples = self._greedy(prompts, list(map(self.limit, clips)))
        looping = [n for n, s in enumerate(samples) if self.options.redecode_loops and loops(self.family, s)]
        short = [n for n in looping if len(clips[n]) < SPLIT_FROM_SECONDS * SAMPLE_RATE]
        again = decode_again(self.generator, [prompts[n] for n in short], [samples[n] for n in short])
        sampled = dict(zip(short, again, strict=True))
        halves: list[tuple[int, Waveform, bool]] = []
        for n, (index, sample) in enumerate(zip(spoken, samples, strict=True)):
            window, looped = results[index].pop(), n in looping
            full = len(sample.tokens) >= min(self._room(sample.prompt_length), MAX_NEW_TOKENS)
            if (looped or (full and _is_cut(sample))) and window.end >= SPLIT_FROM_SECONDS:
                halves += [(index, half, looped) for half in cut_in_two(waveforms[index])]
            else:
                completion = self.to_completion(sampled.get(n, sample))._replace(looped=looped)
                results[index].append(window._replace(completion=completion))
        if halves:
            decoded = self.decode_windows([half[1] for half in halves], [pairs[half[0]] for half in halves])
            for (index, _, looped), segments in zip(halves, decoded, strict=True):
                if looped:
                    segments = [s._replace(completion=s.completion._replace(looped=True)) for s in segments]
                _extend(results[index], segments)
        return results

    def _greedy(self, prompts: Sequence[Prompt], limits: Sequence[int]) -> list[SequenceState]:
        """The limit for each second only stops loops: other output that reaches it gets the full limit."""
        most = self.options.max_new_tokens
        samples = [sample for (sample,) in self.generator(prompts, limits)]
        rooms = [min(most, self._room(sample.prompt_length)) for sample in samples]
        cut = [i for i, sample in enumerate(samples) if _is_cut(sample) and sample.limit < rooms[i]]
        for index, (longer,) in zip(cut, self.generator([prompts[i] for i in cut], most), strict=True):
            if longer.finished or _is_cut(longer):
                samples[index] = longer
        return samples

    def _room(self, prompt_length: int) -> int:
        return self.family.max_positions - prompt_length


def _is_cut(sample: SequenceState) -> bool:
    return not sample.finished and not ends_in_loop(sample.tokens)


def _extend(segments: list[Segment], window: Sequence[Segment]) -> None:
    """Append the next window's segments, with their times moved to its place."""
    offset = segments[-1].end if segments else 0.0
    for start, end, completion in window:
        start, end = (round((offset + time) * SAMPLE_RATE) / SAMPLE_RATE for time in (start, end))
        segments.append(Segment(start, end, completion))
