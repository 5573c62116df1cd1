"""Kaldi data folders: `wav.scp` and `text`, with `segments` and `utt2spk` if present."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cs_lightning.corpora.markup import remove_tags
from cs_lightning.corpora.recordings import RecordingFinder
from cs_lightning.errors import UserError
from cs_lightning.tables import Row, open_text

Entry = tuple[Path, int, Row | UserError]  # A file, a line in it, and the row or what is wrong there.


def read_keyed(path: str | Path) -> dict[str, tuple[int, str]]:
    """{first word: (line number, the rest)} of a Kaldi table."""
    table: dict[str, tuple[int, str]] = {}
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not (fields := line.split(None, 1)):
                continue
            if fields[0] in table:
                raise UserError(
                    f'{path}:{number}: "{fields[0]}" is also on line {table[fields[0]][0]}; keep one.'
                )
            table[fields[0]] = number, fields[1].strip() if len(fields) > 1 else ""
    return table


def kaldi_rows(folder: Path, require_text: bool, audio_root: str | None) -> Iterator[Entry]:
    """One manifest row for each segment, or for each recording where there are no segments."""
    scp, text, segments, utt2spk = (folder / name for name in ("wav.scp", "text", "segments", "utt2spk"))
    sources = read_keyed(scp)
    texts = read_keyed(text) if require_text or text.exists() else {}
    speakers = read_keyed(utt2spk) if utt2spk.exists() else {}
    listing, listed = (segments, read_keyed(segments)) if segments.exists() else (scp, sources)
    find = cache(RecordingFinder(folder, audio_root))
    for name, (line, value) in listed.items():
        recording, *times = (value.split() or [""]) if listing is segments else [name]
        if listing is segments and len(times) not in (2, 3):
            yield listing, line, UserError("write a segment as: id, recording, start, end.")
        elif recording not in sources:
            yield listing, line, UserError(f'recording "{recording}" is not in wav.scp; add it there.')
        elif require_text and name not in texts:
            yield listing, line, UserError(f'"{name}" is not in {text.name}; add its transcript there.')
        else:
            source_line, source = sources[recording]
            row: Row = dict(zip(("start", "end", "channel"), times, strict=False))
            if row.get("end") in ("-1", "-1.0", "-1.00"):
                del row["end"]
            row |= {
                "id": name,
                "audio": find(recording, source),
                "text": remove_tags(texts.get(name, (0, ""))[1]),
                "speaker": speakers.get(name, (0, None))[1],
            }
            yield (scp, source_line, row) if row["audio"].endswith("|") else (listing, line, row)
    for name, (line, _) in texts.items():
        if name not in listed:
            yield (
                text,
                line,
                UserError(f'"{name}" is not in {listing.name}; add it there or remove this line.'),
            )
