"""Files with an id and a text on each line: Kaldi's `text` and sclite's trn."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cs_lightning.errors import UserError
from cs_lightning.tables import TITLE_LINES, Row, open_text

_TABLE_SUFFIXES = {".jsonl", ".json", ".ndjson", ".csv", ".xlsx", ".xls", ".ods"}
_TRN_ID = re.compile(r"\(([^()\s]+)\)$")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path, id_columns: tuple[str, ...]) -> bool:
    """Whether the file has named columns. A TSV without a header is Kaldi text with tabs."""
    if _suffix(path) in _TABLE_SUFFIXES:
        return True
    with open_text(path) as file:
        lines = [line.strip().lower() for line in islice(file, TITLE_LINES) if line.strip()]
    if _suffix(path) == ".tsv":
        return any(line.count("\t") > 1 or line.split("\t")[0].strip('" ') in id_columns for line in lines)
    opening = lines[0] if lines else ""
    return opening.startswith('{"') or re.split("[,;\t]", opening)[0].strip('" ') in id_columns


def read_lines(path: Path) -> Iterator[tuple[int, Row]]:
    """Yield (line number, {"id", "text"}). The file is trn if named so, or if every line ends in `(id)`."""
    with open_text(path) as file:
        lines = [(number, text) for number, line in enumerate(file, 1) if (text := line.strip())]
    if _suffix(path) == ".trn" or all(_TRN_ID.search(line) for _, line in lines):
        for number, line in lines:
            if not (match := _TRN_ID.search(line)):
                raise UserError(f'{path}:{number}: no id; a trn line reads "the words (utterance-id)".')
            yield number, {"id": match[1], "text": line[: match.start()].strip()}
    else:
        for number, line in lines:
            name, *rest = line.split(maxsplit=1)
            yield number, {"id": name, "text": "".join(rest)}
