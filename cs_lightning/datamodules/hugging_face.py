"""Any data set that `datasets` loads."""

import os
from typing import Any

from cs_lightning.corpora.columns import Columns, Markup, load_split, read_columns
from cs_lightning.datamodules.base import SpeechDataModule, Split, Utterances
from cs_lightning.text.pairs import Pair


class HuggingFaceDataModule(SpeechDataModule):
    """A data set on the Hugging Face hub or on disk, by the names of its splits and columns.

    Args:
        source: A hub id, a folder of Parquet files, or a folder written by `save_to_disk`.
        name: The data set's configuration, where it has several.
        pair: The languages, matrix language first, such as cmn-eng.
        train_split: The split to train on, or null.
        val_split: The split to validate on. By default some of the training split is held out.
        test_split: The split to test on, or null.
        audio_column: The column of audio, or of paths to it.
        text_column: The column of transcripts.
        id_column: The column of ids. By default a row's number is its id.
        speaker_column: The column of speakers.
        pair_column: The column of pairs, in place of `pair`.
        markup: What to take out of transcripts. `marks`: the stars around **embedded words**, whose places
            are kept. `tags`: noises such as <noise> and [UNK]. `seame`: those, and SEAME's own.
        revision: A branch, tag or commit on the hub.
    """

    def __init__(
        self,
        source: str,
        name: str | None = None,
        pair: str | None = None,
        train_split: str | None = "train",
        val_split: str | None = None,
        test_split: str | None = "test",
        audio_column: str = "audio",
        text_column: str = "text",
        id_column: str | None = None,
        speaker_column: str | None = None,
        pair_column: str | None = None,
        markup: Markup = "marks",
        revision: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._source, self._configuration, self._revision = os.path.expanduser(source), name, revision
        self._pair = None if pair is None else Pair.parse(pair)
        self._splits = {"train": train_split, "val": val_split, "test": test_split}
        self._columns = Columns(audio_column, text_column, id_column, speaker_column, pair_column)
        self._markup = markup

    def read(self, split: Split) -> Utterances:
        if (named := self._splits[split]) is None:
            return ()
        dataset = load_split(self._source, self._configuration, self._revision, named)
        return read_columns(dataset, self._source, named, self._columns, self._pair, self._markup)
