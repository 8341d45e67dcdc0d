"""A trained generator, as its users see it."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from mmface_jax.data.conditions import AGE, AGE_MIDDLES, UNKNOWN, age_group
from mmface_jax.errors import UserError
from mmface_jax.inference.codes import Code
from mmface_jax.methods import METHODS
from mmface_jax.nn import runtime
from mmface_jax.runs.modelfile import ModelFile

if TYPE_CHECKING:
    from mmface_jax.inference.editing import Aged, Edited
    from mmface_jax.inference.portrait import Picture

Attributes = Mapping[str, bool] | str | None
Like = Code | int | str | Path
Pictures = dict[str, np.ndarray]
"""Per modality, uint8 [count, height, width, channels]."""

AMOUNT = 0.4
MAX_FACES = 100_000
MAX_FRAMES = 1000
_CHUNKS = (1, 8, 32)  # Few batch sizes, so that few programs are ever compiled.


class Faces(dict[str, np.ndarray]):
    """`Pictures`, with each face's seed and conditions in `details`, and its `like` in `codes`."""

    def __init__(
        self, pictures: Pictures, details: list[dict[str, Any]], codes: list[Code]
    ) -> None:
        super().__init__(pictures)
        self.details, self.codes = details, codes


class Model:
    """Maps a latent and conditions to the same face in every modality."""

    def __init__(self, file: ModelFile) -> None:
        if file.config["method"] not in METHODS:
            raise UserError(f"This mmface has no '{file.config['method']}' method. Upgrade it.")
        self.file, self.resolution = file, file.resolution
        self.schema, self.modalities = file.domain.schema, file.domain.names
        self.method = METHODS[file.config["method"]](file.config, file.domain, file.resolution)

    @property
    def attributes(self) -> tuple[str, ...]:
        return self.schema.attributes

    @property
    def ages(self) -> dict[str, int]:
        """The age groups that it was trained on, each with a typical age in years."""
        known = (
            self.trained_values(self.schema.column(AGE.name)) if AGE in self.schema.groups else ()
        )
        return {AGE.values[value]: AGE_MIDDLES[value] for value in known}

    def generate(
        self,
        attributes: Attributes = None,
        age: float | str | None = None,
        count: int = 8,
        seed: int = 0,
        like: Like | None = None,
        amount: float = AMOUNT,
    ) -> Faces:
        """Faces with the seeds `seed`, `seed + 1` and so on.

        Args:
            attributes: Such as {"Smiling": True} or "Male, no Eyeglasses". The others are drawn
                from the training labels that agree with these.
            age: Years, or a group such as "60+".
            like: A face to vary: a generated PNG or one of an earlier result's `codes`, whose
                conditions stay unless given. Or a seed, with the conditions that it had before.
            amount: How far to vary it, from 0 (not at all) to 1 (a stranger).
        """
        noise, labels = self.draw(attributes, age, count, seed, like, amount)
        pictures = self.render(noise, self.schema.encode(labels))
        return Faces(pictures, self.details(labels, seed, like), self.codes(noise, labels))

    def adjust(
        self,
        face: Like,
        attributes: Mapping[str, float] | None = None,
        age: float | str | None = None,
    ) -> Pictures:
        """One generated face with attributes anywhere from 0 to 1, and any age in years."""
        code = self._code(face, None, None)
        conditions = self.schema.encode(code.labels)
        for name, value in (attributes or {}).items():
            if not 0 <= value <= 1:
                raise UserError(f"'{name}' must be from 0 to 1, not {value}.")
            self.schema.request({name: True})  # Refuses what is not an attribute.
            conditions[self.schema.column(name)] = 2 * value - 1
        if age is not None:
            start, groups = self.schema.column(AGE.name), np.arange(len(AGE.values))
            typical = AGE_MIDDLES[age_group(age, exact=True)]
            known = self.trained_values(start)
            place = np.interp(
                typical if isinstance(age, str) else age,
                np.take(AGE_MIDDLES, known),
                np.arange(len(known)),
            )
            conditions[start + groups] = 0
            conditions[start + known] = (1 - np.abs(place - np.arange(len(known)))).clip(0)
        return self.render(code.latent[None], conditions[None])

    def age(self, photo: "Picture", to: str | Sequence[float | str] = (), **options: Any) -> "Aged":
        """The photo with its face at other ages. The options are `mmface age`'s flags."""
        from mmface_jax.inference import editing  # It loads OpenCV, which `generate` need not.

        return editing.age(self, photo, to, **options)

    def edit(
        self,
        picture: "Picture",
        attributes: Attributes = None,
        age: float | str | None = None,
        **options: Any,
    ) -> "Edited":
        """A real face in every modality, changed. The options are `mmface edit`'s flags."""
        from mmface_jax.inference import editing

        return editing.edit(self, picture, attributes, age, **options)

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
        self,
        attributes: Attributes,
        age: float | str | None,
        count: int,
        seed: int,
        like: Like | None = None,
        amount: float = AMOUNT,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The latents and full labels of `generate`'s faces."""
        if not 1 <= count <= MAX_FACES:
            raise UserError(f"count must be from 1 to {MAX_FACES}.")
        if seed < 0:
            raise UserError("seed must not be negative.")
        wanted = self.request(attributes, age)
        if like is not None:
            if not 0 <= amount <= 1:
                raise UserError(f"amount must be from 0 to 1, not {amount}.")
            code = self._code(like, attributes, age)
            labels = np.where(wanted == UNKNOWN, code.labels, wanted)
            varied = [code.varied(amount, seed + index) for index in range(count)]
            return np.stack(varied), np.tile(labels, (count, 1))
        rngs = [np.random.default_rng(seed + index) for index in range(count)]
        noise = [rng.standard_normal(self.method.latent_size, np.float32) for rng in rngs]
        return np.stack(noise), np.stack([self.file.pool.complete(rng, wanted) for rng in rngs])

    def request(self, attributes: Attributes, age: float | str | None) -> np.ndarray:
        """A row of the labels that were asked for."""
        if "," in str(age):
            raise UserError(f"'{age}' is several ages. Give one.")
        wanted = self.schema.request(attributes, age)
        if age is not None:
            column = self.schema.column(AGE.name)
            if wanted[column] not in (known := self.trained_values(column)):
                raise UserError(
                    f"This model was trained on no face aged {AGE.values[wanted[column]]}. "
                    f"It knows: {', '.join(AGE.values[value] for value in known)}."
                )
        return wanted

    def codes(self, noise: np.ndarray, labels: np.ndarray) -> list[Code]:
        return [Code(*pair, self.file.fingerprint) for pair in zip(noise, labels, strict=True)]

    def _code(self, like: Like, attributes: Attributes, age: float | str | None) -> Code:
        if isinstance(like, (int, np.integer)):
            return self.codes(*self.draw(attributes, age, 1, int(like)))[0]
        if not isinstance(like, (Code, str, Path)):
            raise UserError("A face is given by its seed, its PNG's path or one of `faces.codes`.")
        code = like if isinstance(like, Code) else Code.read(Path(like))
        shapes = (self.method.latent_size,), (len(self.schema.fields),)
        if (code.model, (code.latent.shape, code.labels.shape)) != (self.file.fingerprint, shapes):
            raise UserError("That face was made by another model. Give the same --model.")
        return code

    def details(self, labels: np.ndarray, seed: int, like: Like | None) -> list[dict[str, Any]]:
        """A variation has no seed, since none would make it by itself."""
        seeds = (seed + index if like is None else None for index in range(len(labels)))
        return [{"seed": s, **self.schema.describe(r)} for s, r in zip(seeds, labels, strict=True)]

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
