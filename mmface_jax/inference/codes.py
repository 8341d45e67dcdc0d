"""A generated face's latent and labels, which its PNG carries so that it can be varied later."""

import base64
import json
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmface_jax.errors import UserError

KEY = "mmface"


class Code(NamedTuple):
    """A latent and a full row of labels, for the model with that fingerprint."""

    latent: np.ndarray
    labels: np.ndarray
    model: str

    def as_text(self) -> str:
        latent = base64.b64encode(self.latent.astype("<f4").tobytes()).decode()
        return json.dumps([self.model, self.labels.tolist(), latent])

    @classmethod
    def read(cls, path: Path) -> "Code":
        if not path.is_file():
            raise UserError(f"There is no file {path}. Give --like a seed or a generated face.")
        try:
            with Image.open(path, formats=["PNG"]) as image:
                model, labels, latent = json.loads(image.info[KEY])
            return cls(
                np.frombuffer(base64.b64decode(latent), "<f4"), np.array(labels, np.int8), model
            )
        except (OSError, KeyError, ValueError, TypeError, OverflowError):
            raise UserError(
                f"{path} is not a face as `mmface generate` wrote it. To change any other picture, "
                "use `mmface edit`."
            ) from None

    def varied(self, amount: float, seed: int) -> np.ndarray:
        """Mixes in new noise, from none at 0 to all at 1. The result is still a normal sample."""
        # The latent is part of the seed, or each round of variations would step the same ways.
        rng = np.random.default_rng([seed, zlib.crc32(self.latent.tobytes())])
        step = rng.standard_normal(len(self.latent), np.float32)
        return np.asarray((1 - amount**2) ** 0.5 * self.latent + amount * step)
