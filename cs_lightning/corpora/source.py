"""A corpus's files, from a folder or, one by one as they are needed, from the Hugging Face hub."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from cs_lightning.corpora.storage import cache_path
from cs_lightning.errors import UserError
from cs_lightning.files import replacing
from cs_lightning.utterance import AudioSpan, Utterance

log = logging.getLogger(__name__)
T = TypeVar("T")

DOWNLOADS = 8  # At once. Many more only reach the hub's rate limit sooner.
RETRY_SECONDS = (5, 30, 120, 300)  # After the client's own retries. The hub's limit resets in five minutes.


class Source(Protocol):
    """Names are relative to the corpus's root, with forward slashes."""

    def names(self, folder: str) -> list[str]:
        """The files directly in `folder`, sorted; none if it does not exist."""

    def fetch(self, names: Sequence[str]) -> list[str]:
        """Local paths. That of a file which the corpus lacks does not exist."""


def open_source(source: str, revision: str | None = None) -> Source:
    """`source` is a folder if one exists, and otherwise a data set on the hub."""
    folder = Path(source).expanduser()
    return Folder(folder.absolute()) if folder.is_dir() else Hub(source, revision)


def require(source: Source, name: str) -> str:
    """The local path of a file that the corpus must have."""
    [path] = source.fetch([name])
    if not os.path.isfile(path):
        raise UserError(f"{source}: has no {name}; `source` must be the corpus's top folder or its hub id.")
    return path


def fetched(source: Source, utterances: Sequence[Utterance]) -> list[Utterance]:
    """The listed utterances with their audio on disk."""
    paths = source.fetch([utterance.audio[0].path for utterance in utterances])
    return [u._replace(audio=(AudioSpan(path),)) for u, path in zip(utterances, paths, strict=True)]


class Folder:
    """A copy on disk, in the hub's layout."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def names(self, folder: str) -> list[str]:
        inside = self.root / folder
        return sorted(file.name for file in inside.iterdir() if file.is_file()) if inside.is_dir() else []

    def fetch(self, names: Sequence[str]) -> list[str]:
        return [os.path.join(self.root, name) for name in names]


class Hub:
    """One commit of a data set. What was fetched stays in the hub's cache and needs no request again."""

    def __init__(self, repository: str, revision: str | None) -> None:
        self._repository, self._revision = repository, revision

    def __str__(self) -> str:
        return self._repository

    @cached_property
    def _commit(self) -> str:
        from huggingface_hub import HfApi

        resolve = HfApi().resolve_revision
        return self._call(lambda: resolve(str(self), repo_type="dataset", revision=self._revision)).resolved

    def names(self, folder: str) -> list[str]:
        from huggingface_hub import HfApi, RepoFile, errors

        def listing() -> list[str]:
            tree = HfApi().list_repo_tree(str(self), folder or None, repo_type="dataset", revision=commit)
            try:
                return sorted(entry.path.rpartition("/")[2] for entry in tree if isinstance(entry, RepoFile))
            except errors.RemoteEntryNotFoundError:
                return []

        commit = self._commit
        if not (kept := cache_path("listings", str(self), commit, folder)).exists():
            with replacing(kept) as partial:
                partial.write_text(json.dumps(self._call(listing)))
        return json.loads(kept.read_text())

    def fetch(self, names: Sequence[str]) -> list[str]:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
        from huggingface_hub.utils import disable_progress_bars
        from tqdm import tqdm

        def download(name: str) -> str:
            try:
                return hf_hub_download(str(self), name, repo_type="dataset", revision=commit)
            except errors.RemoteEntryNotFoundError:
                return f"{self}/{name}"

        commit = self._commit
        known = {
            name: try_to_load_from_cache(str(self), name, revision=commit, repo_type="dataset")
            for name in names
        }
        paths = {
            name: path if isinstance(path, str) else f"{self}/{name}" for name, path in known.items() if path
        }
        missing = [name for name in known if name not in paths]
        pool, many = ThreadPoolExecutor(DOWNLOADS), len(missing) > 4 * DOWNLOADS
        try:
            with disable_progress_bars() if many else nullcontext():
                done = pool.map(lambda name: self._call(lambda: download(name)), missing)
                paths |= zip(missing, tqdm(done, str(self), len(missing), disable=not many), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [paths[name] for name in names]

    def _call(self, request: Callable[[], T]) -> T:
        with hub_errors(self._repository):
            for seconds in RETRY_SECONDS:
                try:
                    return request()
                except Exception as error:
                    if _status(error) != 429:
                        raise
                log.warning("%s: the hub asks for fewer requests; waiting %d s.", self, seconds)
                time.sleep(seconds)
            return request()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((response.status_code for response in responses if response is not None), None)


@contextmanager
def hub_errors(repository: str) -> Iterator[None]:
    """Say what to do about a failed request."""
    from huggingface_hub import errors

    again = "What has arrived is kept: run the command again to go on."
    try:
        yield
    except errors.GatedRepoError:
        raise gated(repository) from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{repository}: no such revision on the hub; correct `revision`.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(
            f"{repository}: neither a folder nor a data set on the hub; correct `source`, "
            "or run `hf auth login` if it is private."
        ) from None
    except (OSError, errors.HTTPError, errors.RevisionResolutionError) as error:
        if _status(error) == 429:
            raise UserError(
                f"{repository}: rate-limited by the hub; `hf auth login` raises the limit. {again}"
            ) from None
        reason = str(list(_causes(error))[-1]).strip().partition("\n")[0]
        raise UserError(f"{repository}: the download failed ({reason}). {again}") from None


def gated(repository: str) -> UserError:
    """How to get access."""
    return UserError(
        f"{repository} is gated. Accept its terms at https://huggingface.co/datasets/{repository}, then run "
        "`hf auth login` or set HF_TOKEN. Or set `source` to a folder that holds a copy."
    )
