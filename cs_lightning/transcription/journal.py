"""Keeping each decoded window on disk, so that a stopped job goes on where it was."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from cs_lightning.rollout.recognizer import Recognizer, Segment
from cs_lightning.saving.pretrained import ModelSource
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import Waveform

_decode = msgspec.json.Decoder(tuple[str, list[Segment]]).decode


class WindowJournal:
    """`Recognizer.decode_windows`, with a line in `path` for each result.

    A line is found by the audio, the prompt, the weights and the limits, so none is ever used for other work.
    """

    def __init__(self, path: Path, recognizer: Recognizer, source: ModelSource) -> None:
        self._path, self._recognizer, self._earlier = path, recognizer, dict[str, list[Segment]]()
        family = recognizer.family
        model = source.fingerprint(), type(family).__qualname__, family.dtype
        options = recognizer.options
        self._settings = *model, options.max_new_tokens, options.max_tokens_per_second, options.redecode_loops
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # A kill may have torn the last line.
                self._earlier.update([_decode(line)])

    def _key(self, waveform: Waveform, pair: Pair) -> str:
        prompt = self._recognizer.instructions.evaluation(pair), self._recognizer.family.language(pair)
        return hashlib.sha256(repr((self._settings, prompt)).encode() + waveform.tobytes()).hexdigest()

    def decode_windows(self, waveforms: Sequence[Waveform], pairs: Sequence[Pair]) -> list[list[Segment]]:
        keys = list(map(self._key, waveforms, pairs))
        new = [index for index, key in enumerate(keys) if key not in self._earlier]
        decoded = self._recognizer.decode_windows([waveforms[i] for i in new], [pairs[i] for i in new])
        made = {keys[index]: segments for index, segments in zip(new, decoded, strict=True)}
        with self._path.open("ab") as file:
            file.writelines(b"\n" + msgspec.json.encode(entry) for entry in made.items())
        return [made.get(key) or self._earlier[key] for key in keys]
