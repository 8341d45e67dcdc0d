"""A trained generator, as its users see it."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from mmface_jax import runtime
from mmface_jax.conditions import AGE, UNKNOWN
from mmface_jax.errors import UserError
from mmface_jax.methods import METHODS
from mmface_jax.modelfile import ModelFile

Attributes = Mapping[str, bool] | str | None
Pictures = dict[str, np.ndarray]
"""Per modality, uint8 [count, height, width, channels]."""

MAX_FACES = 100_000
MAX_FRAMES = 1000
_CHUNKS = (1, 8, 32)  # Few batch sizes, so that few programs are ever compiled.


class Faces(dict[str, np.ndarray]):
    """`Pictures`, with each face's seed and conditions in `details`."""

    def __init__(self, pictures: Pictures, details: list[dict[str, Any]]) -> None:
        super().__init__(pictures)
        self.details = details


class Model:
    """Maps a latent and conditions to the same face in every modality."""

    def __init__(self, file: ModelFile) -> None:
        if file.config["method"] not in METHODS:
            raise UserError(f"This mmface has no '{file.config['method']}' method. Upgrade it.")
        self.file, self.resolution = file, file.resolution
        self.schema, self.modalities = file.domain.schema, file.domain.names
        self.method = METHODS[file.config["method"]](file.config, file.domain, file.resolution)

    def generate(
        self,
        attributes: Attributes = None,
        age: float | str | None = None,
        count: int = 8,
        seed: int = 0,
    ) -> Faces:
        """Faces with the seeds `seed`, `seed + 1` and so on.

        Args:
            attributes: Such as {"Smiling": True} or "Male, no Eyeglasses". The others are drawn
                from the training labels that agree with these.
            age: Years, or a group such as "60+".
        """
        noise, labels = self.draw(attributes, age, count, seed)
        return Faces(self.render(noise, self.schema.encode(labels)), self.details(labels, seed))

    def interpolate(
        self,
        attribute: str | None = None,
        seeds: Sequence[int] = (0,),
        attributes: Attributes = None,
        age: float | str | None = None,
        frames: int = 24,
    ) -> Pictures:
        """Frames in which one face gains `attribute` or ages, or turns into the other `seeds`.

        All frames otherwise have the first seed's conditions.
        """
        if not 2 <= frames <= MAX_FRAMES:
            raise UserError(f"frames must be from 2 to {MAX_FRAMES}.")
        if not seeds or (attribute is None) == (len(seeds) == 1):
            raise UserError("Give an attribute and at most one seed, or two or more seeds.")
        noise, labels = self.draw(attributes, age, 1, seeds[0])
        if attribute is None:
            noise = np.concatenate([self.draw(attributes, age, 1, seed)[0] for seed in seeds])
        else:
            column = self.schema.column(attribute)
            values = self.trained_values(column)
            labels = labels.repeat(len(values), axis=0)
            labels[:, column] = values
        weights = _blend_weights(len(noise), frames)
        # A plain mix of two latents is shorter than any that the generator was trained on.
        noise = weights @ noise / np.linalg.norm(weights, axis=1, keepdims=True)
        return self.render(noise, _blend_weights(len(labels), frames) @ self.schema.encode(labels))

    def export(self, folder: str | Path, force: bool = False) -> None:
        """Writes the small folder that `load` opens and that can be shared."""
        self.file.write(Path(folder), force)

    def draw(
        self, attributes: Attributes, age: float | str | None, count: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The latents and full labels of `generate`'s faces."""
        if not 1 <= count <= MAX_FACES:
            raise UserError(f"count must be from 1 to {MAX_FACES}.")
        if seed < 0:
            raise UserError("seed must not be negative.")
        wanted = self.schema.request(attributes, age)
        if age is not None:
            column = self.schema.column(AGE.name)
            if wanted[column] not in (known := self.trained_values(column)):
                raise UserError(
                    f"This model was trained on no face aged {AGE.values[wanted[column]]}. "
                    f"It knows: {', '.join(AGE.values[value] for value in known)}."
                )
        rngs = [np.random.default_rng(seed + index) for index in range(count)]
        noise = [rng.standard_normal(self.method.latent_size, np.float32) for rng in rngs]
        return np.stack(noise), np.stack([self.file.pool.complete(rng, wanted) for rng in rngs])

    def details(self, labels: np.ndarray, seed: int) -> list[dict[str, Any]]:
        return [{"seed": seed + i, **self.schema.describe(row)} for i, row in enumerate(labels)]

    def render(self, noise: np.ndarray, conditions: np.ndarray) -> Pictures:
        """The faces for [n, latent] and encoded [n, conditions]."""
        chunks = list(self.stream(noise, conditions))
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in self.modalities}

    def stream(self, noise: np.ndarray, conditions: np.ndarray) -> Iterator[Pictures]:
        """`render`, a few faces at a time. The next few are computed while the caller works."""
        size = next((size for size in _CHUNKS if size >= len(noise)), _CHUNKS[-1])
        padding = ((0, -len(noise) % size), (0, 0))
        inputs = [np.pad(x.astype(np.float32), padding) for x in (noise, conditions)]
        paint, alpha = _painter(self.method.generator), np.float32(self.file.alpha)

        def launch(start: int) -> Any:
            return paint(self.variables, *(x[start : start + size] for x in inputs), alpha)

        upcoming = launch(0)
        for start in range(0, len(noise), size):
            current, upcoming = upcoming, start + size < len(noise) and launch(start + size)
            pairs = zip(self.modalities, current, strict=True)
            yield {name: np.asarray(x)[: len(noise) - start] for name, x in pairs}

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        runtime.configure()
        return jax.device_put(traverse_util.unflatten_dict(self.file.arrays, sep="."))

    def trained_values(self, column: int) -> np.ndarray:
        return np.setdiff1d(self.file.pool.rows[:, column], [UNKNOWN])


@functools.cache
def _painter(generator: nn.Module) -> Any:
    """Shared by equal generators, so that a run's many snapshots compile it once."""

    def paint(variables: Any, noise: jax.Array, conditions: jax.Array, alpha: jax.Array) -> Any:
        images: Any = generator.apply(variables, noise, conditions, alpha)
        return [jnp.rint((x.clip(-1, 1) + 1) * 127.5).astype(jnp.uint8) for x in images]

    return runtime.jit(paint)


def _blend_weights(stops: int, frames: int) -> np.ndarray:
    """[frames, stops]: β·y + (1 − β)·y* from each stop to the next."""
    return (1 - np.abs(np.linspace(0, stops - 1, frames)[:, None] - np.arange(stops))).clip(0)
