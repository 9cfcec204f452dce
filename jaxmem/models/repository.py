"""A model's files, in a folder or on the Hugging Face hub."""

from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from jaxmem.errors import JaxmemError, first_line


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str | None  # None for a folder

    @classmethod
    def locate(cls, name: str, revision: str | None) -> "Repository":
        """Pins a hub revision to its commit, so that all files come from one version."""
        if Path(name).is_dir():
            if revision:
                raise JaxmemError(f"{name} is a folder, so it has no revision {revision}")
            return cls(name, None)
        try:
            config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
        except (OSError, hub_errors.HFValidationError, hub_errors.HfHubHTTPError) as error:
            version = f" at revision {revision}" if revision else ""
            raise JaxmemError(
                f"{name} is neither a folder nor a model that the hub serves{version} "
                f"({first_line(error)})"
            ) from error
        return cls(name, Path(config).parent.name)

    def file(self, name: str) -> Path | None:
        """The file on this machine, downloaded if need be, or None if the model lacks it."""
        if self.commit is None:
            return path if (path := Path(self.name, name)).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, name, revision=self.commit))
        except hub_errors.EntryNotFoundError:  # not on the hub or, with no network, in its cache
            return None

    def require(self, name: str) -> Path:
        if (path := self.file(name)) is None:
            raise JaxmemError(
                f"{name} is missing" + ", or the hub is out of reach" * bool(self.commit)
            )
        return path
