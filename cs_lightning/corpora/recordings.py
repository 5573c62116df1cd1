"""Finding the recordings that Kaldi and lhotse files name."""

import os
from functools import cached_property
from pathlib import Path, PurePath

from cs_lightning.errors import UserError

AUDIO_SUFFIXES = frozenset(
    {".wav", ".flac", ".mp3", ".m4a", ".mp4", ".aac", ".opus", ".ogg", ".webm", ".aif", ".aiff", ".sph"}
)


def audio_files(folder: str | os.PathLike[str]) -> list[str]:
    """Every recording under `folder`, by name. Hidden files, such as macOS's `._x.wav`, are not."""
    return sorted(
        os.path.join(parent, name)
        for parent, _, names in os.walk(os.path.abspath(folder))
        for name in names
        if os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES and not name.startswith(".")
    )


class RecordingFinder:
    """These tools write paths relative to where they ran: the data's `folder`, one above it, or here.

    With `audio_root`, a recording is the file under it that is named after its id or its listed file,
    in any letter case and format.
    """

    def __init__(self, folder: Path, audio_root: str | None) -> None:
        self._roots = [str(root) for root in (folder, *folder.parents[:3], Path.cwd())]
        self._audio_root = audio_root

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for path in audio_files(self._audio_root) if self._audio_root else ():
            files.setdefault(PurePath(path).stem.lower(), []).append(path)
        return files

    def __call__(self, recording: str, source: str) -> str:
        if self._audio_root:
            listed = os.path.join(os.path.abspath(self._audio_root), source)
            if os.path.isfile(listed):
                return listed
            found = self._by_stem.get(recording.lower()) or self._by_stem.get(PurePath(source).stem.lower())
            if found and len(found) > 1:
                raise UserError(f'both {found[0]} and {found[1]} may be "{recording}"; narrow `audio_root`.')
            if found:
                return found[0]
        if os.path.isabs(source) or source.endswith("|") or "://" in source:
            return source
        candidates = [os.path.join(root, source) for root in self._roots]
        return next(filter(os.path.exists, candidates), candidates[0])
