"""Finding pretrained weights: in `MMFACE_MODELS`, and otherwise on the Hugging Face hub."""

import dataclasses
import os
from pathlib import Path

from mmface_jax.errors import UserError


class MissingWeights(UserError):
    """A pretrained file is neither in the user's folder nor to be had from the hub."""


@dataclasses.dataclass(frozen=True)
class Weights:
    """A file on the hub, and the names that it may have in `MMFACE_MODELS`, best first."""

    repository: str
    file: str
    local_names: tuple[str, ...]

    def path(self) -> Path:
        folder = os.environ.get("MMFACE_MODELS")
        for name in self.local_names if folder else ():
            if (path := Path(folder or "", name)).is_file():
                return path

        import huggingface_hub  # Slow to import, and often not needed.

        if isinstance(
            cached := huggingface_hub.try_to_load_from_cache(self.repository, self.file), str
        ):
            return Path(cached)
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            return Path(huggingface_hub.hf_hub_download(self.repository, self.file))
        except OSError as error:
            raise MissingWeights(
                f"{self.file} could not be downloaded. Get it from "
                f"https://huggingface.co/{self.repository}, save it as {self.local_names[0]} in "
                "a folder, and set MMFACE_MODELS to that folder."
            ) from error


def timm(name: str) -> Weights:
    return Weights(f"timm/{name}", "model.safetensors", (f"{name}.safetensors",))
