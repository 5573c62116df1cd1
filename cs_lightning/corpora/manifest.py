"""A manifest row as an utterance, and back. Every layout of a user's data is turned into such rows."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from cs_lightning.corpora.markup import Marks, split_marks
from cs_lightning.errors import UserError
from cs_lightning.files import write_atomically
from cs_lightning.tables import Row
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import AudioSpan, Utterance

# Our name first; then NeMo's, audiofolder's, Common Voice's and other usual ones.
AUDIO = ("audio", "audio_filepath", "file_name", "path", "wav", "audio_path", "filename", "file")
TEXT = ("text", "sentence", "transcription", "transcript", "reference")
_ALIASES = {
    "audio": AUDIO,
    "text": TEXT,
    "id": ("id", "utt_id", "utterance_id"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "start": ("start", "offset", "start_time", "start_s", "start_seconds"),
    "end": ("end", "end_time", "end_s", "end_seconds"),
}
_LANGUAGE_IS_PAIR = re.compile(r"[a-z]{3}-[a-z]{3}")
_NOT_A_FILE = re.compile(r"[a-zA-Z][\w+.-]+://")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")

PIPE_REMEDY = (
    "the audio is a shell command, which is never run; convert it to a file and name that, or set "
    "`audio_root` to a folder of recordings named after their ids."
)


class RowParser:
    """Turns rows into utterances. Relative paths start at `folder`; `pair` and `channel` are defaults."""

    def __init__(self, folder: str, pair: Pair | None = None, channel: int | None = None) -> None:
        self._prefix = os.path.join(folder, "")
        self._pair = pair
        self._channel = channel
        self._keys: tuple[str, ...] = ()
        self._renames: list[tuple[str, str]] = []

    def __call__(self, row: Row) -> Utterance:
        if (keys := tuple(row)) != self._keys:
            self._keys = keys
            found = ((ours, next((n for n in names if n in row), ours)) for ours, names in _ALIASES.items())
            self._renames = [(ours, theirs) for ours, theirs in found if ours != theirs]
        for ours, theirs in self._renames:
            row[ours] = row[theirs]
        audio = row.get("audio")
        if type(audio) is list and audio:  # Joined clips.
            spans = tuple(self._span(part if isinstance(part, dict) else {"audio": part}) for part in audio)
        else:
            spans = (self._span(row),)
        if "embedded" in row and row["embedded"] not in (None, ""):
            reference, embedded = _marked(row.get("text"), row["embedded"])
        else:
            reference, embedded = split_marks(_text(row, "text") or "")
        # This runs a million times, so absent columns cost no call, and nor does the record's constructor.
        fields = (
            ("id" in row and _text(row, "id")) or self._name(spans),
            spans,
            reference,
            Pair.parse(written) if (written := _text(row, "pair")) else self._unnamed_pair(row),
            _text(row, "speaker") if "speaker" in row else None,
            embedded,
            _text(row, "rejected") if "rejected" in row else None,
            _stated_seconds(row) if "duration" in row else None,
            _text(row, "group") if "group" in row else None,
        )
        return tuple.__new__(Utterance, fields)

    def _unnamed_pair(self, row: Row) -> Pair:
        if isinstance(language := row.get("language"), str) and _LANGUAGE_IS_PAIR.fullmatch(language):
            return Pair.parse(language)
        if self._pair is None:
            raise UserError(
                'no language pair; add a "pair" column, or give one for all rows: --pair cmn-eng '
                "(--data.pair when training)."
            )
        return self._pair

    def _span(self, row: Row) -> AudioSpan:
        if type(audio := row.get("audio")) is dict:  # As `datasets` exports it.
            audio = audio.get("path")
        if not isinstance(audio, str) or not (path := audio.strip().replace("\\", "/")):
            raise UserError('"audio" is not a path; name the recording, relative to the manifest.')
        if path[-1] == "|":
            raise UserError(PIPE_REMEDY)
        if ":" in path and _NOT_A_FILE.match(path):
            raise UserError("the audio is a URL, which is never fetched; download it and name the file.")
        if path[0] == "~":
            path = os.path.expanduser(path)
        if path[0] != "/" and path[1:3] != ":/":
            path = self._prefix + path
        start, end = _times(row) if "start" in row or "end" in row else (0.0, None)
        channel = self._channel if row.get("channel") in (None, "") else _count(row["channel"], "channel")
        member = _range(row["member"], "member") if type(row.get("member")) is list else None
        return tuple.__new__(AudioSpan, (path, start, end, channel, member))

    def _name(self, spans: tuple[AudioSpan, ...]) -> str:
        """An id that survives moving the data, reordering rows and adding more."""
        name = ""
        for path, start, end, channel, _ in spans:
            name += "+" + path.removeprefix(self._prefix)
            if start or end is not None:
                name += f"@{start:.10g}-" + ("" if end is None else f"{end:.10g}")
            if channel != self._channel:
                name += f"#{channel}"
        return name[1:]


def _times(row: Row) -> tuple[float, float | None]:
    start, end = parse_seconds(row.get("start"), "start"), parse_seconds(row.get("end"), "end")
    if end is None and start is not None and (duration := parse_seconds(row.get("duration"), "duration")):
        end = round(start + duration, 6)
    if end is not None and end <= (start or 0):
        raise UserError(f'"end" ({end:g}) is not after "start" ({start or 0:g}); give both in seconds.')
    return start or 0.0, end


def _text(row: Row, field: str) -> str | None:
    if type(value := row.get(field)) is str:
        return value.strip() or None
    if value is None:
        return None
    if isinstance(value, list | dict):
        raise UserError(f'"{field}" is a list or an object; write it as a string.')
    return str(value)


def parse_seconds(value: Any, field: str) -> float | None:
    """`1.5`, `1,5` or `0:01.5`; None for an empty cell."""
    if value is None:
        return None
    number = value if type(value) in (float, int) else math.nan
    if isinstance(value, str):
        if not (cell := value.strip()):
            return None
        if "," in cell and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise UserError(f'the comma in "{field}" ({cell}) may mark decimals or thousands; use a point.')
        if ":" in cell and (clock := _CLOCK.fullmatch(cell)):
            return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        with suppress(ValueError):
            number = float(cell.replace(",", "."))
    if not 0 <= number < 1e9:
        raise UserError(f'"{field}" is {value!r}; give seconds, such as 12.5.')
    return float(number)


def _stated_seconds(row: Row) -> float | None:
    try:
        return parse_seconds(row.get("duration"), "duration")
    except UserError:
        return None  # Without a start it is only a hint: the audio itself is measured.


def _count(value: Any, field: str) -> int:
    if not re.fullmatch(r"\d{1,15}(\.0*)?", str(value).strip()):
        raise UserError(f'"{field}" is {value!r}; give a whole number, counting from 0.')
    return int(float(value))


def _range(value: Any, field: str) -> tuple[int, int]:
    if not isinstance(value, list) or len(value) != 2:
        raise UserError(f'"{field}" holds {value!r} where two numbers belong, such as [3, 8].')
    return _count(value[0], field), _count(value[1], field)


def _marked(text: Any, marks: Any) -> tuple[str, Marks | None]:
    if not isinstance(text, str) or not (marks is False or isinstance(marks, list)):
        raise UserError('"embedded" must list character ranges of "text", such as [[3, 8]].')
    if marks is False:
        return text, None
    ranges = tuple(_range(mark, "embedded") for mark in marks)
    if not all(start < end <= len(text) for start, end in ranges):
        raise UserError(f'"embedded" has a range outside the {len(text)} characters of "text"; correct it.')
    return text, ranges


@lru_cache(maxsize=4096)
def _way(start: str, folder: str) -> str:
    """Folders' links are resolved, as "../" follows them. A file's is kept: the hub's cache names by link."""
    way = Path(os.path.relpath(os.path.realpath(folder), os.path.realpath(start))).as_posix()
    return "" if way == "." else f"{way}/"


def manifest_row(utterance: Utterance, folder: str | os.PathLike[str]) -> Row:
    """The row that reads back as `utterance` from a manifest in `folder`."""
    base, spans = os.path.join(os.getcwd(), folder), []
    for span in utterance.audio:
        parent, name = os.path.split(os.path.join(os.getcwd(), span.path))
        audio = _way(base, parent) + name
        fields = {
            "start": span.start or None,
            "end": span.end,
            "channel": span.channel,
            "member": span.member,
        }
        spans.append({"audio": audio} | {key: value for key, value in fields.items() if value is not None})
    whole = len(spans) == 1 and "start" not in spans[0]  # Beside a start, a duration would set the end.
    literal = utterance.embedded is None and split_marks(utterance.reference)[1] is not None
    row = {
        "id": utterance.id,
        **(spans[0] if len(spans) == 1 else {"audio": spans}),
        "text": utterance.reference,
        "pair": str(utterance.pair),
        "speaker": utterance.speaker,
        "embedded": False if literal else utterance.embedded,
        "rejected": utterance.rejected,
        "duration": utterance.seconds if whole or len(spans) > 1 else None,
        "group": utterance.group,
    }
    return {key: value for key, value in row.items() if value is not None}


def write_manifest(path: str | os.PathLike[str], utterances: Iterable[Utterance]) -> None:
    """Write JSONL with audio relative to it. The file appears whole or not at all."""
    target = Path(path)
    write_atomically(
        target, (msgspec.json.encode(manifest_row(u, target.parent)) + b"\n" for u in utterances)
    )
