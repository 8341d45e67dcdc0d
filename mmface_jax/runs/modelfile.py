"""An exported model: `model.json` and `model.safetensors`. It holds no code and no real face."""

import dataclasses
import functools
import zlib
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from mmface_jax.data.conditions import LabelPool
from mmface_jax.data.domain import Domain
from mmface_jax.errors import UserError
from mmface_jax.io import files

MANIFEST, WEIGHTS = "model.json", "model.safetensors"
_ENCODER = "encoder."


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    files.write_bytes(path, safetensors.numpy.save(contiguous))


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """A trained generator, with what is needed to use it.

    Attributes:
        config: The training config, without the data's location.
        pool: The training labels, from which unstated conditions are drawn.
        alpha: How far the newest block had faded in.
        arrays: The generator's variables, by dotted name.
        encoder: The encoder's, likewise. Empty if there is none.
    """

    config: dict[str, Any]
    domain: Domain
    pool: LabelPool
    step: int
    resolution: int
    alpha: float
    arrays: dict[str, Any]
    encoder: dict[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells one generator from another."""
        return f"{zlib.crc32(self.arrays[min(self.arrays)].tobytes()):08x}"

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest = files.read_manifest(folder / MANIFEST)
        try:
            arrays = safetensors.numpy.load_file(folder / WEIGHTS)
            pool = LabelPool(arrays.pop("labels.rows"), arrays.pop("labels.counts"))
            facts = {key: manifest[key] for key in ("config", "step", "resolution", "alpha")}
            encoder = {
                k.removeprefix(_ENCODER): arrays.pop(k) for k in [*arrays] if k.startswith(_ENCODER)
            }
            domain = Domain.from_json(manifest["domain"])
            return cls(domain=domain, pool=pool, arrays=arrays, encoder=encoder, **facts)
        except (OSError, KeyError, safetensors.SafetensorError) as error:
            raise UserError(f"{folder} is damaged ({error!r}). Copy or export it again.") from None

    def write(self, folder: Path, force: bool = False) -> None:
        files.claim([folder / MANIFEST, folder / WEIGHTS], force)
        arrays = {**self.arrays, "labels.rows": self.pool.rows, "labels.counts": self.pool.counts}
        write_arrays(folder / WEIGHTS, arrays | {_ENCODER + k: v for k, v in self.encoder.items()})
        keys = ("step", "resolution", "alpha", "domain", "config")
        files.write_manifest(folder / MANIFEST, {key: getattr(self, key) for key in keys})
