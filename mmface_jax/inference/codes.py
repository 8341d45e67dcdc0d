"""A generated face's latent and labels, which its PNG carries so that it can be varied later."""

import base64
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmface_jax.errors import UserError
from mmface_jax.io import images

KEY = "mmface"


class Code(NamedTuple):
    """A latent and a full row of labels, for the model with that fingerprint.

    Attributes:
        levels: The conditions that lie between labels: attributes from 0 to 1, and "age" in years.
            For those, `labels` has the nearest label.
    """

    latent: np.ndarray
    labels: np.ndarray
    model: str
    levels: Mapping[str, float] = {}

    def as_text(self) -> str:
        latent = base64.b64encode(self.latent.astype("<f4").tobytes()).decode()
        parts = [self.model, self.labels.tolist(), latent]
        # A face with no levels keeps the form that version 0.1 reads.
        return json.dumps([*parts, dict(self.levels)] if self.levels else parts, sort_keys=True)

    @classmethod
    def from_text(cls, text: str) -> "Code":
        try:
            model, labels, latent, *rest = json.loads(text)
            levels = {name: float(level) for name, level in dict(*rest).items()}
            values = np.frombuffer(base64.b64decode(latent), "<f4")
            return cls(values, np.array(labels, np.int8), model, levels)
        except (ValueError, TypeError, OverflowError):
            raise UserError("That is not the text of a face's code.") from None

    @classmethod
    def read(cls, path: Path) -> "Code":
        if not path.is_file():
            raise UserError(f"There is no file {path}. Give --like a seed or a generated face.")
        try:
            with Image.open(path, formats=["PNG"]) as image:
                return cls.from_text(image.info[KEY])
        except (OSError, KeyError, ValueError, UserError, Image.DecompressionBombError):
            raise UserError(
                f"{path} is not a face as `mmface generate` wrote it. To change any other picture, "
                "use `mmface edit`."
            ) from None

    def save(self, pixels: np.ndarray, path: str | Path) -> None:
        """Writes a picture of this face as a PNG that `read` and `generate --like` accept."""
        images.save_png(pixels, path, text={KEY: self.as_text()})

    def varied(self, amount: float, seed: int) -> np.ndarray:
        """Mixes in new noise, from none at 0 to all at 1. The result is still a normal sample."""
        # The latent is part of the seed, or each round of variations would step the same ways.
        rng = np.random.default_rng([seed, zlib.crc32(self.latent.tobytes())])
        step = rng.standard_normal(len(self.latent), np.float32)
        return np.asarray((1 - amount**2) ** 0.5 * self.latent + amount * step)
