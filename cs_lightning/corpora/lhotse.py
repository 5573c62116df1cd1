"""lhotse manifests: cuts, or supervisions beside their recordings. Each supervision is an utterance."""

from collections.abc import Iterator
from pathlib import Path

from cs_lightning.corpora.kaldi import Entry
from cs_lightning.corpora.markup import remove_tags
from cs_lightning.corpora.recordings import RecordingFinder
from cs_lightning.errors import UserError
from cs_lightning.tables import Row, read_rows

_KEEP_TIME = {"Resample", "Volume", "LoudnessNormalization"}
_SAVE_AUDIO = "write it to files with lhotse's `save_audios` and give those cuts."


def is_lhotse(row: Row) -> bool:
    """Whether the row is a cut, a recording or a supervision."""
    return "audio" not in row and not {"supervisions", "tracks", "sources", "recording_id"}.isdisjoint(row)


def lhotse_rows(path: Path, first: Row, require_text: bool, audio_root: str | None) -> Iterator[Entry]:
    """Manifest rows of the file whose first row is `first`."""
    find, recordings = RecordingFinder(path.parent, audio_root), None
    if "supervisions" not in first and "tracks" not in first:
        listed = path if "sources" in first else _sibling(path, "supervisions", "recordings")
        path = _sibling(path, "recordings", "supervisions") if "sources" in first else path
        recordings = {str(row["id"]): row for _, row in read_rows(listed, ["id", "sources"])}
    for line, row in read_rows(path, ["id"]):
        try:
            if recordings is not None:
                if (recording := recordings.get(row["recording_id"])) is None:
                    raise UserError(f'recording "{row["recording_id"]}" is not among the recordings; add it.')
                row = {"id": row["id"], "start": 0, "recording": recording, "supervisions": [row]}
            for utterance in _cut_rows(row, require_text, find):
                yield path, line, utterance
        except UserError as error:
            yield path, line, error
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            yield path, line, UserError(f"not as lhotse writes it ({error!r}); export the manifest again.")


def _sibling(path: Path, this: str, other: str) -> Path:
    sibling = path.with_name(path.name.replace(this, other))
    if sibling == path or not sibling.exists():
        raise UserError(f"{path}: holds lhotse {this}, but no {other} lie beside it; give a cuts file.")
    return sibling


def _cut_rows(cut: Row, require_text: bool, find: RecordingFinder) -> Iterator[Row]:
    if "tracks" in cut:
        raise UserError(f"a mixed cut has no audio of its own; {_SAVE_AUDIO}")
    if not (recording := cut.get("recording")):
        raise UserError("the cut has features but no recording; give cuts that keep their recordings.")
    if changes := {transform["name"] for transform in recording.get("transforms") or ()} - _KEEP_TIME:
        raise UserError(f"the recording is changed on loading ({min(changes)}); {_SAVE_AUDIO}")
    supervisions = cut["supervisions"] or [{"start": 0, "duration": cut["duration"]}]
    for supervision in supervisions:
        if require_text and supervision.get("text") is None:
            raise UserError("the cut has no transcript; give each supervision a text.")
        audio, channel = _source(recording, supervision.get("channel", cut.get("channel", 0)), find)
        yield {
            "id": cut["id"] if len(supervisions) == 1 else supervision["id"],
            "audio": audio,
            "channel": channel,
            "start": max(round(cut["start"] + supervision["start"], 6), 0),
            "duration": supervision["duration"],
            "text": remove_tags(supervision.get("text") or ""),
            "speaker": supervision.get("speaker"),
            "language": supervision.get("language"),
            "pair": (supervision.get("custom") or {}).get("pair"),
        }


def _source(recording: Row, channel: int | list[int], find: RecordingFinder) -> tuple[str, int | None]:
    """The file that holds the channel, and its number there. Several channels of one file are mixed."""
    wanted = channel if isinstance(channel, list) else [channel]
    source = next((s for s in recording["sources"] if wanted[0] in s["channels"]), None)
    if source is None:
        raise UserError(f"the recording has no channel {wanted[0]}; correct the supervision.")
    if source["type"] not in ("file", "command", "url"):
        raise UserError(f'audio of type "{source["type"]}" is not read; {_SAVE_AUDIO}')
    audio = find(recording["id"], source["source"] + (" |" if source["type"] == "command" else ""))
    picked = len(wanted) == 1 and len(source["channels"]) > 1
    return audio, source["channels"].index(wanted[0]) if picked else None
