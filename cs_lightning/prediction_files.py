"""Writing and reading predictions. docs/metrics.md describes the format, which later releases must read."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from cs_lightning.errors import UserError
from cs_lightning.files import write_atomically
from cs_lightning.prediction import Prediction
from cs_lightning.tables import Row, read_rows
from cs_lightning.text.alignment import Marks
from cs_lightning.text.normalize import check_length
from cs_lightning.text.pairs import Pair
from cs_lightning.text.transcript import extract_transcript
from cs_lightning.transcript_files import is_table, read_lines
from cs_lightning.utterance import AudioSpan

StrPath = str | os.PathLike[str]

# The names that a column may have, in order of preference.
ID = ("id", "utt_id", "utterance_id", "key", "audio_filepath")
REFERENCE = ("reference", "ref", "text")
HYPOTHESIS = ("hypothesis", "hyp", "prediction", "pred_text")


def write_predictions(path: StrPath, predictions: Iterable[Prediction]) -> None:
    """Write JSONL that `read_predictions` turns back into the same records, audio paths made absolute."""
    write_atomically(path, (msgspec.json.encode(stored_row(p)) + b"\n" for p in predictions))


def stored_row(prediction: Prediction) -> Row:
    row = prediction._asdict() | {"pair": str(prediction.pair)}
    row["audio"] = [
        {key: value for key, value in span._asdict().items() if value is not None}
        | {"path": os.path.abspath(span.path)}
        for span in prediction.audio
    ] or None
    # Even when null, these two tell the reader that the texts are final: it takes no tags or stars off them.
    return {key: value for key, value in row.items() if value is not None or key in ("raw", "embedded")}


def read_predictions(
    path: StrPath, references: StrPath | None = None, pair: Pair | None = None
) -> list[Prediction]:
    """Read one table of predictions, or join a file of hypotheses to a file of references by id.

    Args:
        path: JSONL, CSV or TSV; with `references`, also Kaldi text or trn.
        references: The true transcripts, in any of those formats.
        pair: The pair of rows that name none.
    """
    source = Path(path)
    if references is None:
        if not is_table(source, ID + REFERENCE + HYPOTHESIS):
            raise UserError(
                f"{source}: not JSONL or a table with a header; for Kaldi text or trn, add --references FILE."
            )
        rows = _by_id(source, read_rows(source, [REFERENCE, HYPOTHESIS]))
        return [_prediction(name, source, line, row, pair) for name, (line, row) in rows.items()]
    truth = Path(references)
    hypotheses, truths = _one_side(source, (*HYPOTHESIS, "text")), _one_side(truth, REFERENCE)
    require_ids(truths, truth, hypotheses, source)
    require_ids(hypotheses, source, truths, truth)
    predictions = []
    for name, (line, row) in truths.items():
        answer_line, answer = hypotheses[name]
        try:
            joined = {"hypothesis": _text(answer, (*HYPOTHESIS, "text"))}
        except UserError as error:
            raise UserError(f"{source}:{answer_line}: {error}") from None
        joined |= {key: answer[key] for key in ("pair", "speaker") if key in answer and not row.get(key)}
        row = {key: value for key, value in row.items() if key != "raw"} | joined
        row |= {"raw": answer["raw"]} if "raw" in answer else {}
        predictions.append(_prediction(name, truth, line, row, pair))
    return predictions


def require_ids(wanted: Iterable[str], source: object, present: Collection[str], other: object) -> None:
    """Refuse to go on if `other` lacks an id of `source`: skipping it would flatter the score."""
    if missing := [name for name in wanted if name not in present]:
        more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
        names = ", ".join(f'"{name}"' for name in missing[:5])
        raise UserError(
            f"{other}: no row for id {names}{more}, which {source} has; add the row "
            "(with empty text if nothing was said or recognised) or remove it from both files."
        )


def _one_side(path: Path, text: tuple[str, ...]) -> dict[str, tuple[int, Row]]:
    return _by_id(path, read_rows(path, [ID, text]) if is_table(path, ID + text) else read_lines(path))


def _by_id(path: Path, rows: Iterator[tuple[int, Row]]) -> dict[str, tuple[int, Row]]:
    """Rows by id. In a file without an id column, a row's position is its id."""
    found: dict[str, tuple[int, Row]] = {}
    column = None
    for line, row in rows:
        if not found:
            column = next((key for key in ID if key in row), None)
        value = row.get(column) if column else row.get("id", len(found) + 1)
        if not isinstance(value, str | int) or not (name := str(value).strip()):
            raise UserError(f'{path}:{line}: "{column or "id"}" is missing; give each row its own id.')
        if name in found:
            raise UserError(
                f'{path}:{line}: id "{name}" is already on line {found[name][0]}; give each row its own id.'
            )
        found[name] = line, row
    if not found:
        raise UserError(f"{path}: has no rows; give a file with one row for each utterance.")
    return found


def _prediction(name: str, path: Path, line: int, row: Row, pair: Pair | None) -> Prediction:
    try:
        reference, hypothesis = _text(row, REFERENCE), _text(row, HYPOTHESIS)
        if "raw" in row:
            raw = row["raw"] if isinstance(row["raw"], str) else None
        else:
            raw, hypothesis = hypothesis, extract_transcript(hypothesis)
            raw = None if raw == hypothesis else raw
        reference, marks = _marked(reference, row.get("embedded", ""))
        speaker = row.get("speaker")
        return Prediction(
            name,
            _pair(row, pair),
            reference,
            hypothesis,
            raw,
            None if speaker is None else str(speaker).strip() or None,
            marks,
            _audio(row, path) if "audio" in row else (),
        )
    except UserError as error:
        raise UserError(f"{path}:{line}: {error}") from None


def _text(row: Row, names: tuple[str, ...]) -> str:
    for name in names:
        if name in row:
            break
    value = row[name]
    if type(value) is not str and type(value) is not int:
        raise UserError(f'"{name}" is not text; write "" where nothing was said or recognised.')
    return check_length(str(value))


def _pair(row: Row, default: Pair | None) -> Pair:
    if named := str(row.get("pair") or "").strip():
        return Pair.parse(named)
    if default:
        return default
    if "-" in str(row.get("language")):  # CS-FLEURS's name for the column.
        return Pair.parse(str(row["language"]))
    raise UserError('no language pair; add a "pair" column, or give one for all rows with --pair cmn-eng.')


def _marked(reference: str, value: Any) -> tuple[str, Marks | None]:
    """The reference and its embedded words, from the "embedded" column or else from `**stars**`."""
    if value == "" and "**" in reference:
        from cs_lightning.corpora.markup import split_marks  # Its package is slow to import.

        return split_marks(reference)
    if value is None or value is False or value == "":
        return reference, None
    try:
        marks = msgspec.convert(msgspec.json.decode(value) if isinstance(value, str) else value, Marks)
        if all(0 <= start <= end <= len(reference) for start, end in marks):
            return reference, marks
    except (msgspec.DecodeError, RecursionError):
        pass
    raise UserError('"embedded" must list character ranges within the reference, such as [[4, 11]].')


def _audio(row: Row, path: Path) -> tuple[AudioSpan, ...]:
    """Spans as `write_predictions` stores them, or a manifest's path. Scores never depend on them."""
    spans = row["audio"] or []
    if isinstance(spans, str):
        spans = [{"path": spans} | {key: row[key] for key in ("start", "end") if row.get(key)}]
    try:
        return tuple(
            msgspec.convert(
                [os.path.join(path.parent, span["path"])]
                + [span.get(key, default) for key, default in AudioSpan._field_defaults.items()],
                AudioSpan,
                strict=False,
            )
            for span in spans
        )
    except (msgspec.ValidationError, KeyError, TypeError):
        return ()  # Another tool's "audio" column, such as a row of samples.
