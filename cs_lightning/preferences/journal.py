"""The file in which a job keeps its work, a line at a time, so that a kill loses nothing.

It is JSONL, and only ever grows. After the first line, `{"cs_lightning_preferences": 1}`, a line is one of:

    {"type": "source", "tag": …, "settings": {…}}      a source that has been used here
    {"type": "row", "key": …, "id": …, "text": …, "kind": …, "dropped": …}      what it made of an utterance
    {"type": "output", "sha256": …}      a manifest that was written from this journal

Later releases must read this, so fields may be added but never changed, and neither may `row_key`.
"""

import hashlib
import logging
from pathlib import Path
from typing import IO, Any

import msgspec

from cs_lightning.errors import UserError
from cs_lightning.utterance import Utterance

logger = logging.getLogger(__name__)

_FIRST_LINE = b'{"cs_lightning_preferences":1}\n'


class SourceLine(msgspec.Struct, tag="source"):
    tag: str
    settings: dict[str, Any]


class RowLine(msgspec.Struct, tag="row", omit_defaults=True, gc=False):
    key: str
    id: str
    text: str
    kind: str
    dropped: str | None = None


class OutputLine(msgspec.Struct, tag="output"):
    sha256: str


_decode = msgspec.json.Decoder(SourceLine | RowLine | OutputLine).decode
_encode = msgspec.json.Encoder().encode


def _digest(*values: Any) -> str:
    return hashlib.blake2b(_encode(values), digest_size=12).hexdigest()


def row_key(tag: str, utterance: Utterance) -> str:
    """Changes with the source and with the text, but not when the audio moves."""
    return _digest(tag, utterance.id, utterance.reference, str(utterance.pair), utterance.embedded)


class Journal:
    """Reads `path` if it exists. Nothing is written before the first `append`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sources: list[SourceLine] = []
        self.rows: dict[str, RowLine] = {}
        self.outputs: set[str] = set()
        self._file: IO[bytes] | None = None
        self._whole_bytes = 0
        if path.exists():
            with path.open("rb") as file:
                self._read(file)

    def _read(self, file: IO[bytes]) -> None:
        first = file.readline(len(_FIRST_LINE))
        if not _FIRST_LINE.startswith(first):
            raise UserError(f"{self.path}:1: not a journal that this release can read; move it away.")
        self._whole_bytes = len(first) if first == _FIRST_LINE else 0
        for number, line in enumerate(file, 2):
            if not line.endswith(b"\n"):
                break  # Torn by a kill.
            self._whole_bytes += len(line)
            try:
                self._note(_decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                logger.warning("%s:%d: a damaged line; what it held is made again.", self.path, number)

    def _note(self, line: SourceLine | RowLine | OutputLine) -> None:
        if isinstance(line, RowLine):
            self.rows.setdefault(line.key, line)
        elif isinstance(line, SourceLine):
            self.sources.append(line)
        else:
            self.outputs.add(line.sha256)

    def append(self, line: SourceLine | RowLine | OutputLine) -> None:
        if self._file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("ab")
            self._file.truncate(self._whole_bytes)
            self._file.write(b"" if self._whole_bytes else _FIRST_LINE)
        self._file.write(_encode(line) + b"\n")
        self._file.flush()
        self._note(line)

    def tag(self, settings: dict[str, Any]) -> str:
        """The name of the source with these settings. Those that only one release has are not compared."""
        plain = msgspec.json.decode(msgspec.json.encode(settings, enc_hook=_described, order="sorted"))
        for source in self.sources:
            if all(plain.get(name, value) == value for name, value in source.settings.items()):
                return source.tag
        if self.rows:
            logger.warning("%s holds rows of another source or seed. They stay, and are not used.", self.path)
        self.append(SourceLine(_digest(plain), plain))
        return self.sources[-1].tag

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _described(value: Any) -> str:
    """A plugin's setting that JSON lacks. The usual `repr` of an object would differ from run to run."""
    text = repr(value)
    return getattr(value, "__qualname__", type(value).__qualname__) if " at 0x" in text else text
