"""Transcripts as text, JSONL and subtitles."""

import html
from collections.abc import Iterator

import msgspec

from cs_lightning.prediction_files import stored_row
from cs_lightning.rollout.recognizer import Transcript
from cs_lightning.support.console import one_line


def as_text(transcript: Transcript, named: bool) -> str:
    name = f"{one_line(transcript.utterance.id)}\t" if named else ""
    return f"{name}{one_line(transcript.text)}\n"


def as_jsonl(transcript: Transcript, referenced: bool) -> str:
    """A row of a predictions file. Where the data is not `referenced`, `score` needs `--references`."""
    row = stored_row(transcript.prediction())
    if not referenced:
        del row["reference"]
    if len(transcript.segments) > 1:
        row["segments"] = [
            {"start": s.start, "end": s.end, "text": s.completion.transcript} for s in transcript.segments
        ]
    return msgspec.json.encode(row).decode() + "\n"


def as_srt(transcript: Transcript) -> str:
    # SRT has no escapes, and players obey tags and {\\…} codes in it. A word joiner keeps those as text.
    cues = (
        (times, text.replace("<", "<\u2060").replace("{", "{\u2060"))
        for times, text in _cues(transcript, ",")
    )
    return "".join(f"{n}\n{times}\n{text.replace('-->', '→')}\n\n" for n, (times, text) in enumerate(cues, 1))


def as_vtt(transcript: Transcript) -> str:
    cues = _cues(transcript, ".")
    return "WEBVTT\n\n" + "".join(f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in cues)


def _cues(transcript: Transcript, point: str) -> Iterator[tuple[str, str]]:
    """One for each window with speech, timed in the file that the utterance is a span of."""
    offset = transcript.utterance.audio[0].start
    for start, end, completion in transcript.segments:
        if text := one_line(completion.transcript).strip():
            yield f"{_clock(offset + start, point)} --> {_clock(offset + end, point)}", text


def _clock(seconds: float, point: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{point}{milliseconds % 1000:03}"
