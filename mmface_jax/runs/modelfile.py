"""An exported model: `model.json` and `model.safetensors`. It holds no code and no real face."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from mmface_jax.config import parse
from mmface_jax.config.schema import TrainerConfig
from mmface_jax.data.conditions import TOP, Scale
from mmface_jax.data.domain import Domain
from mmface_jax.data.pool import LabelPool
from mmface_jax.errors import UserError
from mmface_jax.io import files
from mmface_jax.runs import schedule
from mmface_jax.runs.checkpoints import Arrays
from mmface_jax.runs.run import Run

MANIFEST, WEIGHTS = "model.json", "model.safetensors"
BUNDLED = Path(__file__).parent.parent / "bundled"


def write_arrays(path: Path, arrays: Arrays) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    files.write_bytes(path, safetensors.numpy.save(contiguous))


def read_arrays(path: Path, cure: str) -> Arrays:
    with files.reading(path, cure):
        return safetensors.numpy.load_file(path)


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """A trained generator, with what is needed to use it.

    Attributes:
        config: The training config by dotted key, without the data's location.
        pool: The training labels, from which unstated conditions are drawn.
        alpha: How far the newest block had faded in.
        arrays: The EMA of the generator's variables, by dotted name.
        encoder_source: The encoder's variables, or a file that is read only if they are needed.
    """

    config: parse.Values
    domain: Domain
    pool: LabelPool
    step: int
    resolution: int
    alpha: float
    arrays: Arrays
    encoder_source: Arrays | Path = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def encoder(self) -> Arrays:
        """The encoder's variables. They are empty if the model has no encoder."""
        if isinstance(source := self.encoder_source, dict):
            return source
        cure = "Remove it, and `mmface encode` on the run trains it again."
        return read_arrays(source, cure) if source.exists() else {}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells one generator from another. Measured moments are the same for one data set."""
        first = min(name for name in self.arrays if not name.startswith("moments."))
        return f"{zlib.crc32(self.arrays[first].tobytes()):08x}"

    def trained_values(self, column: int) -> np.ndarray:
        """The values of a label column that occur in the training data, or five along a scale."""
        if isinstance(self.domain.schema.kinds[column], Scale):
            return np.linspace(0, TOP, 5).astype(np.int8)
        return self.pool.values(column)

    @classmethod
    def of_state(
        cls, values: Mapping[str, object], domain: Domain, pool: LabelPool, state: Arrays
    ) -> Self:
        """The EMA generator of a training state."""
        step = int(state["step"])
        stage = schedule.stage_of(parse.build(TrainerConfig, values), step)
        config = {key: value for key, value in values.items() if not key.startswith("data.")}
        alpha = float(stage.alpha(np.array(step)))
        return cls(config, domain, pool, step, stage.resolution, alpha, under("ema.", state))

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest, cure = files.read_manifest(folder / MANIFEST), "Copy or export it again."
        arrays = read_arrays(folder / WEIGHTS, cure)
        with files.reading(folder, cure):
            return cls(
                parse.flat(manifest["config"]),
                domain := Domain.from_json(manifest["domain"]),
                LabelPool(domain.schema, arrays.pop("labels.rows"), arrays.pop("labels.counts")),
                manifest["step"],
                manifest["resolution"],
                manifest["alpha"],
                arrays={k: v for k, v in arrays.items() if not k.startswith("encoder.")},
                encoder_source=under("encoder.", arrays),
            )

    def write(self, folder: Path, force: bool = False) -> None:
        arrays = {**self.arrays, "labels.rows": self.pool.rows, "labels.counts": self.pool.counts}
        arrays |= {f"encoder.{name}": array for name, array in self.encoder.items()}
        with files.claimed([folder / MANIFEST, folder / WEIGHTS], force):
            write_arrays(folder / WEIGHTS, arrays)
            keys = ("step", "resolution", "alpha", "domain", "config")
            files.write_manifest(folder / MANIFEST, {key: getattr(self, key) for key in keys})


def locate(source: str | Path | None) -> tuple[Run, int | None]:
    """The folder and step that a user means by a path, a URL, RUN@STEP, "bundled" or None."""
    is_bundled = source is None or (str(source) == "bundled" and not Path(source).exists())
    return Run.parse(BUNDLED if is_bundled else str(source))


def open_model(source: str | Path | None) -> ModelFile:
    """Reads an exported model, or a run's checkpoint, which by default is its best."""
    run, step = locate(source)
    if run.exists:
        values, step = run.values, run.best_step() if step is None else run.saved_step(step)
        file = ModelFile.of_state(values, run.domain, run.pool, run.checkpoints.restore(step))
        return dataclasses.replace(file, encoder_source=run.encoder(step))
    if step is None and (run.folder / MANIFEST).is_file():
        return ModelFile.read(run.folder)
    raise UserError(
        f"{source} is neither a run nor an exported model. Give the --workdir of `mmface train` "
        "or the --out of `mmface export`."
    )
