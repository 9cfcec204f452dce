"""A model's files, in a folder, in object storage or on the Hugging Face hub."""

import contextlib
import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.core.storage import is_remote, locate, mirror, on_disk, sha256
from jaxmem.models.retries import is_network_error, retrying

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"

_ANCHORS = (CONFIG, ADAPTER_CONFIG, "tokenizer_config.json")  # small, and one is always there
_PATIENCE = 10  # seconds for the hub to list a model, before its cache is used
_OFFLINE = "the hub is out of reach; connect, or give a folder that holds the model"


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str | None  # None for a folder
    files: frozenset[str]
    offline: bool = False  # then `files` are those in the hub's cache
    local: Path | None = None  # the folder, or the place for copies from object storage
    digests: dict[str, str] = field(default_factory=dict)  # the hub's SHA-256 of its large files

    @classmethod
    def locate(cls, name: str, revision: str | None) -> "Repository":
        """Pins a hub revision to its commit, so that all files come from one version."""
        if (folder := locate(name)).is_dir():
            if revision:
                raise JaxmemError(f"{name} is a folder, so it has no revision {revision}")
            local = mirror(folder) if is_remote(name) else folder
            return cls(name, None, _listing(folder), local=local)
        if is_remote(name):
            raise JaxmemError(f"no folder at {name}")
        snapshot = _cached_snapshot(name, revision)
        ask = functools.partial(huggingface_hub.model_info, timeout=_PATIENCE, files_metadata=True)
        try:
            info = retrying(lambda: ask(name, revision=revision), cached=snapshot is not None)
        except Exception as error:  # network errors are those of whichever client the hub uses
            if snapshot:
                return cls(name, snapshot.name, _listing(snapshot), offline=True)
            raise JaxmemError(f"{name}: {_advice(error, revision)}") from error
        files = frozenset(file.rfilename for file in info.siblings or ())
        anchors = [file for file in _ANCHORS if file in files]
        if anchors and (snapshot is None or snapshot.name != info.sha):
            _download(name, anchors[0], revision)  # so that the cache knows the revision's commit
        digests = {each.rfilename: each.lfs.sha256 for each in info.siblings or () if each.lfs}
        return cls(name, info.sha, files, digests=digests)

    def fetch(self, file: str) -> Path:
        """The file on this machine, downloaded if need be."""
        if self.local and (source := locate(self.name) / file).is_file():
            return on_disk(source, self.local / file)
        if self.commit is None or file not in self.files:
            raise JaxmemError(self.lacks(file))
        return _download(self.name, file, self.commit)

    def files_under(self, subfolder: str) -> list[str]:
        """At any depth. Only a folder's are known."""
        root = locate(self.name)
        paths = sorted((root / subfolder).glob("**/*")) if self.local else []
        return ["/".join(path.parts[len(root.parts) :]) for path in paths if path.is_file()]

    def is_without(self, file: str) -> bool:
        """Whether the file is known to be absent, and not just missing from the hub's cache."""
        if self.local:
            return not (locate(self.name) / file).is_file()
        if file in self.files:
            return False
        if not self.offline:
            # The cache keeps the hub's answer, for when there is no network.
            with contextlib.suppress(JaxmemError):
                _download(self.name, file, self.commit)
            return True
        cached = huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.commit)
        return cached is huggingface_hub._CACHED_NO_EXIST

    def lacks(self, what: str) -> str:
        return f"no {what} in the cache, and {_OFFLINE}" if self.offline else f"it has no {what}"

    def must_download_to_hash(self, file: str) -> bool:
        if self.local:
            return not (self.local / file).exists()
        cached = huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.commit)
        return file not in self.digests and not cached

    def sha256(self, file: str) -> str:
        if file in self.digests:
            return self.digests[file]
        path = self.fetch(file).resolve()
        # The hub's cache names large files by this digest.
        if self.commit and path.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", path.name):
            return path.name
        return sha256(path)


def _listing(folder: Path) -> frozenset[str]:
    return frozenset(path.name for path in folder.iterdir() if path.is_file())


def _download(name: str, file: str, revision: str | None) -> Path:
    try:
        path = retrying(lambda: huggingface_hub.hf_hub_download(name, file, revision=revision))
        return Path(path)
    except Exception as error:
        refused = isinstance(error, hub_errors.HfHubHTTPError | hub_errors.LocalEntryNotFoundError)
        if not (refused or is_network_error(error)):
            raise
        raise JaxmemError(f"cannot fetch {name}/{file}: {_advice(error, revision)}") from error


def _cached_snapshot(name: str, revision: str | None) -> Path | None:
    for file in _ANCHORS:
        try:
            path = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
        except hub_errors.HFValidationError:
            return None
        if isinstance(path, str):
            return Path(path).parent
    return None


def _advice(error: Exception, revision: str | None) -> str:
    match error:
        case hub_errors.GatedRepoError():
            return "it is gated; accept its terms on the hub, then run `hf auth login`"
        case hub_errors.RevisionNotFoundError():
            return f"the hub has no revision {revision} of it"
        case hub_errors.RepositoryNotFoundError() | hub_errors.HFValidationError():
            return (
                "it is neither a folder nor a model that the hub serves; "
                "if it is private, run `hf auth login`"
            )
        case hub_errors.HfHubHTTPError():
            status = error.response.status_code
            return f"it is not a folder, and the hub would not serve it (HTTP {status})"
    return f"it is not on this machine, and {_OFFLINE} ({first_line(error)})"
