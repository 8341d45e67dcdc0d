"""Finds pretrained weights in `MMFACE_MODELS`, and otherwise on the Hugging Face hub."""

import dataclasses
import functools
import hashlib
import os
from pathlib import Path

from mmface_jax.errors import UserError


class MissingWeights(UserError):
    """A pretrained file is neither in the user's folder nor available from the hub."""


@dataclasses.dataclass(frozen=True)
class Weights:
    """A file on the hub.

    Attributes:
        local_names: The names that it may have in `MMFACE_MODELS`, best first.
        sha256: What a download must hash to. A file in the user's own folder is not checked.
    """

    repository: str
    file: str
    local_names: tuple[str, ...]
    sha256: str
    revision: str = "main"

    def path(self) -> Path:
        folder = os.environ.get("MMFACE_MODELS")
        for name in self.local_names if folder else ():
            if (path := Path(folder or "", name)).is_file():
                return path
        if digest(path := self._downloaded()) != self.sha256:
            raise MissingWeights(
                f"{path.resolve()} is not the expected {self.file}: its SHA-256 should be "
                f"{self.sha256}. Remove it to download it again. {self._by_hand}"
            )
        return path

    def _downloaded(self) -> Path:
        import huggingface_hub as hub  # Slow to import, and often not needed.

        cached = hub.try_to_load_from_cache(self.repository, self.file, revision=self.revision)
        if isinstance(cached, str):
            return Path(cached)
        hub.constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            return Path(hub.hf_hub_download(self.repository, self.file, revision=self.revision))
        except Exception as error:  # Proxies and dropped connections raise the HTTP client's kinds.
            raise MissingWeights(
                f"{self.file} could not be downloaded ({type(error).__name__}). Check the "
                f"connection and any proxy, and try again. {self._by_hand}"
            ) from error

    @property
    def _by_hand(self) -> str:
        return (
            f"Or get it from https://huggingface.co/{self.repository}, save it as "
            f"{self.local_names[0]} in a folder, and set MMFACE_MODELS to that folder."
        )


def digest(path: Path) -> str:
    """A file's SHA-256 sum, which is computed again only if the file changes."""
    return _digest(path, path.stat().st_mtime_ns)


@functools.cache
def _digest(path: Path, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def timm(name: str, revision: str, sha256: str) -> Weights:
    return Weights(f"timm/{name}", "model.safetensors", (f"{name}.safetensors",), sha256, revision)
