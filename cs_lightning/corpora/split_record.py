"""What a run records of its data: enough to tell that it has changed, and what validation shares with it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from cs_lightning.corpora.overlap import Recordings
from cs_lightning.errors import UserError
from cs_lightning.utterance import Utterance

SPLIT_VERSION = 2


class SplitRecord(msgspec.Struct):
    """A run's `split.json`, and `split` in its checkpoints. The defaults stand for a run that has neither.

    Attributes:
        version: The rule that validation was held out by.
        digests: Of the texts and the audio of each side.
        notes: Sentences on what validation has in common with training.
    """

    version: int = 1
    digests: dict[str, str] = {}
    notes: list[str] = []

    @classmethod
    def read(cls, path: Path) -> "SplitRecord":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{path}: is damaged ({error}); restore it from a copy, or remove it.") from None


class EarlierSplit(NamedTuple):
    """The split of a run that is resumed or evaluated, or of the run that a new one goes on from.

    Attributes:
        fingerprint: The `text_fingerprint` of its training set, if that is known.
        validated: The ids and references of its first validation, which is all that version 1 kept.
        validated_all: Those were the whole validation set.
        is_base: A new run goes on from it. That keeps the split on the same data, or it would validate on
            what was trained on; and other data is no fault.
    """

    run: Path
    record: SplitRecord
    fingerprint: str | None = None
    validated: frozenset[tuple[str, str]] = frozenset()
    validated_all: bool = False
    is_base: bool = False

    def trained_on(self, train: Sequence[Utterance]) -> bool:
        return self.fingerprint is None or self.fingerprint == text_fingerprint(train)

    def require_same(self, now: SplitRecord, val: Sequence[Utterance]) -> None:
        for name, digest in self.record.digests.items():
            if now.digests.get(name) != digest:
                raise self.changed(name)
        if self.validated:
            rows = {(utterance.id, utterance.reference) for utterance in val}
            if not (self.validated == rows if self.validated_all else self.validated <= rows):
                raise self.changed("validation data")

    def changed(self, what: str) -> UserError:
        return UserError(
            f"the {what} has changed since {self.run} began; "
            "put it back, or start another run with --trainer.default_root_dir."
        )


def digests(
    train: Sequence[Utterance],
    val: Sequence[Utterance],
    recordings: Recordings,
    replay: Sequence[Utterance] = (),
) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, utterances in (("training", train), ("validation", val), *[("replay", replay)] * bool(replay)):
        texts = hashlib.sha256()
        for u in utterances:
            texts.update(msgspec.msgpack.encode((u.id, u.reference, u.pair, u.embedded, u.rejected)))
        found |= {f"{name} data": texts.hexdigest(), f"{name} audio": recordings.digest(utterances)}
    return found


def text_fingerprint(train: Iterable[Utterance]) -> str:
    """A checkpoint's `data_fingerprint`, which includes the rejected texts that the run has made."""
    digest = hashlib.sha256()
    for utterance in train:
        digest.update(repr((utterance.id, utterance.reference, utterance.rejected)).encode())
    return digest.hexdigest()


def sharing_notes(val: Sequence[Utterance], common: Mapping[str, Mapping[str, str]]) -> list[str]:
    """`common` is what `overlap.shared` found between training and `val`."""
    notes = [
        f"{len(common[kind]):,} of {len(val):,} validation utterances share their {kind} with training."
        for kind in ("audio", "recording", "group", "speaker", "sentence")
        if kind in common
    ]
    if notes:
        notes[-1] += " Scores on new data may be worse."
    if "speaker" not in common and (unknown := sum(not utterance.speaker for utterance in val)):
        notes.append(
            f"{unknown:,} of {len(val):,} validation utterances name no speaker, "
            "so training may have their voices."
        )
    return notes
