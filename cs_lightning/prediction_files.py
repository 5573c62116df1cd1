"""Writing and reading predictions. docs/metrics.md describes the format, which later releases must read."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from cs_lightning.errors import UserError
from cs_lightning.formats.fields import parse_channel, parse_marks, require_pair, row_pair
from cs_lightning.formats.keyed import is_table
from cs_lightning.formats.prediction_columns import (
    HYPOTHESIS,
    ID,
    REFERENCE,
    SPEAKER,
    Table,
    hypothesis_columns,
    ids_of,
)
from cs_lightning.formats.tables import Row, read_rows
from cs_lightning.formats.times import TimeColumns
from cs_lightning.prediction import Prediction
from cs_lightning.support.files import write_atomically
from cs_lightning.text.normalize import check_length
from cs_lightning.text.pairs import Pair
from cs_lightning.text.transcript import extract_transcript, has_preamble
from cs_lightning.utterance import AudioSpan

StrPath = str | os.PathLike[str]

# Other tools keep an error rate or a flag under the name "error".
_NO_ERROR = re.compile(r"[\d.,%\s-]*|false|none|null|nan|n/?a|no|ok", re.IGNORECASE)


class _Side(NamedTuple):
    """A file, and the columns in it that may hold its text and its speaker."""

    table: Table
    text: tuple[str, ...]
    speaker: tuple[str, ...]

    def fault(self, position: int, error: UserError) -> UserError:
        return UserError(f"{self.table.path}:{self.table.lines[position]}: {error}")


def write_predictions(path: StrPath, predictions: Iterable[Prediction]) -> None:
    """Write JSONL that `read_predictions` turns back into the same records, audio paths made absolute."""
    write_atomically(path, (msgspec.json.encode(stored_row(p)) + b"\n" for p in predictions))


def _stored_span(span: AudioSpan) -> Row:
    row = {key: value for key, value in span._asdict().items() if value is not None}
    if span.mixed_with:
        row["mixed_with"] = [(os.path.abspath(path), channel) for path, channel in span.mixed_with]
    return row | {"path": os.path.abspath(span.path)}


def stored_row(prediction: Prediction) -> Row:
    row = prediction._asdict() | {"pair": str(prediction.pair)}
    row["audio"] = list(map(_stored_span, prediction.audio)) or None
    row |= {"looped": prediction.looped or None, "automatic_marks": None}
    # Even when null, these two tell the reader that the texts are final: it takes no tags or stars off them.
    return {key: value for key, value in row.items() if value is not None or key in ("raw", "embedded")}


def read_predictions(
    path: StrPath, references: StrPath | None = None, pair: Pair | None = None
) -> list[Prediction]:
    """Read one table of predictions, or join a file of hypotheses to a file of references by id.

    Args:
        path: JSONL, CSV or TSV; with `references`, also Kaldi text or trn.
        references: The true transcripts, in any of those formats, or any manifest.
        pair: The pair of rows that name none.
    """
    source = Path(path)
    if references is not None:
        from cs_lightning.corpora.references import join  # Its package is slow to import.

        answers, truths, matches = join(source, Path(references))
        by_answer = sorted(matches, key=lambda match: match[2])
        hypothesis = hypothesis_columns(answers, [truths.rows[match[1]] for match in by_answer])
    elif is_table(source, ID, REFERENCE + HYPOTHESIS):
        answers = truths = Table.of(source, read_rows(source, [REFERENCE, (*HYPOTHESIS, "error")]))
        hypothesis = answers.among(HYPOTHESIS) or HYPOTHESIS[:1]
        column = next(iter(answers.among(ID)), None)
        values = [row.get(column) for row in answers.rows] if column else range(1, len(answers.rows) + 1)
        matches = [(name, place, place) for name, place in ids_of(answers, values, column or "id").items()]
    else:
        raise UserError(
            f"{source}: not JSONL or a table with a header; for Kaldi text or trn, add --references FILE."
        )
    truth = _Side(truths, truths.among(REFERENCE), truths.among(SPEAKER))
    answer = _Side(answers, hypothesis, answers.among(SPEAKER))
    return [_prediction(name, truth, said, answer, written, pair) for name, said, written in matches]


def _prediction(
    name: str, truth: _Side, said: int, answer: _Side, written: int, pair: Pair | None
) -> Prediction:
    """The reference's row wins wherever both rows say something."""
    row, other = truth.table.rows[said], answer.table.rows[written]
    try:
        error = _error(other["error"]) if "error" in other else None
        hypothesis = _text(other, answer.text, optional=error is not None)
        if other is not row:
            pair = row_pair(other, pair)
    except UserError as fault:
        raise answer.fault(written, fault) from None
    try:
        literal = _text(row, truth.text)
        reference, marks = parse_marks(literal, row.get("embedded", ""))
        pair = require_pair(row, pair)
    except UserError as fault:
        raise truth.fault(said, fault) from None
    if "raw" in other:
        raw = other["raw"] if isinstance(other["raw"], str) else None
    else:
        raw, hypothesis = hypothesis, _transcript(hypothesis, literal)
        raw = None if raw == hypothesis else raw
    if reference != literal:  # Stars that leave one side leave both.
        hypothesis = parse_marks(hypothesis, "")[0]
    audio = _audio(row, truth.table.path) if "audio" in row else ()
    if not audio and other is not row and "audio" in other:
        audio = _audio(other, answer.table.path)
    speaker = _speaker(row, truth.speaker) or _speaker(other, answer.speaker)
    return Prediction(
        name, pair, reference, hypothesis, raw, speaker, marks, audio, error, other.get("looped") is True
    )


def _text(row: Row, names: tuple[str, ...], optional: bool = False) -> str:
    for name in names:
        if name in row:
            break
    value = row.get(name)
    if type(value) is not str and type(value) is not int:
        if optional and value is None:
            return ""
        raise UserError(f'"{name}" is not text; write "" where nothing was said or recognised.')
    return check_length(str(value))


def _transcript(output: str, reference: str) -> str:
    """What looks like a preamble or a tag was spoken, if the reference has it too."""
    extracted = extract_transcript(output)
    if extracted == output.strip():
        return extracted
    spoken = output.strip() == reference.strip() or (has_preamble(output) and has_preamble(reference))
    return output.strip() if spoken else extracted


def _speaker(row: Row, names: tuple[str, ...]) -> str | None:
    for name in names:
        if (value := row.get(name)) is not None and (speaker := str(value).strip()):
            return speaker
    return None


def _error(value: object) -> str | None:
    return None if not value or _NO_ERROR.fullmatch(message := str(value).strip()) else message


def _audio(row: Row, path: Path) -> tuple[AudioSpan, ...]:
    """Spans as `write_predictions` stores them, or a manifest's path. Scores never depend on them."""
    with suppress(msgspec.ValidationError, KeyError, TypeError, UserError):
        if isinstance(audio := row["audio"] or [], str):
            times = _time_columns(tuple(row)).span(row)
            return (AudioSpan(os.path.join(path.parent, audio), *times, parse_channel(row.get("channel"))),)
        return tuple(_span(span, path.parent) for span in audio)
    return ()  # Another tool's "audio" column, such as a row of samples.


@lru_cache
def _time_columns(names: tuple[str, ...]) -> TimeColumns:
    return TimeColumns(dict.fromkeys(names), noted=set(names))


def _span(stored: Row, folder: Path) -> AudioSpan:
    fields: list[object] = [os.path.join(folder, stored["path"])]
    fields += [stored.get(key, default) for key, default in AudioSpan._field_defaults.items()]
    span = msgspec.convert(fields, AudioSpan, strict=False)
    if span.mixed_with:
        return span._replace(mixed_with=tuple((os.path.join(folder, p), c) for p, c in span.mixed_with))
    return span
