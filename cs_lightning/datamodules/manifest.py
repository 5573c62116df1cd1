"""A user's own recordings."""

from collections.abc import Mapping
from typing import Any

from cs_lightning.corpora import read_utterances
from cs_lightning.datamodules.base import SpeechDataModule, Split, Utterances
from cs_lightning.text.pairs import Pair


class ManifestDataModule(SpeechDataModule):
    """Your recordings: JSONL, CSV or TSV manifests, lhotse cuts, or Kaldi or audiofolder folders.

    Args:
        train: The training data.
        val: The validation data. By default it is held out of `train`, sharing no sentence with the rest.
        test: The test data, or several sets as {name: path}.
        pair: The languages of rows that name none, matrix language first, such as cmn-eng.
        channel: The channel, from 0, of rows that name none. By default all are mixed.
        audio_root: Where the audio is, if not where the manifests say.
    """

    def __init__(
        self,
        train: str | None = None,
        val: str | None = None,
        test: str | dict[str, str] | None = None,
        pair: str | None = None,
        channel: int | None = None,
        audio_root: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._tests = test if isinstance(test, dict) else {"test": test}
        self._paths = {"train": train, "val": val, **({} if isinstance(test, dict) else {"test": test})}
        self._pair = None if pair is None else Pair.parse(pair)
        self._channel, self._audio_root = channel, audio_root

    def read(self, split: Split) -> Utterances:
        return self._read(self._paths.get(split))

    def read_tests(self) -> Mapping[str, Utterances]:
        return {name: self._read(path) for name, path in self._tests.items()}

    def _read(self, path: str | None) -> Utterances:
        if path is None:
            return ()
        return read_utterances(path, self._pair, channel=self._channel, audio_root=self._audio_root)
