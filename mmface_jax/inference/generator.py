"""A trained generator as a function of latents and conditions."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mmface_jax.data.conditions import AGE, AGE_MIDDLES, Value
from mmface_jax.errors import UserError
from mmface_jax.methods.base import Images
from mmface_jax.methods.gan import generate
from mmface_jax.methods.registry import build_method, parse_config
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import Variables, to_variables
from mmface_jax.runs.modelfile import ModelFile

Attributes = Mapping[str, Value] | str | None
Pictures = dict[str, np.ndarray]
"""Per modality, uint8 [count, height, width, channels]."""

_CHUNKS = (1, 8, 32)  # There are few batch sizes, so that few programs are ever compiled.
_generate = jax.jit(generate, static_argnums=0)


class TrainedGenerator:
    """Maps a latent and conditions to the same face in every modality."""

    def __init__(self, file: ModelFile) -> None:
        self.file, self.resolution = file, file.resolution
        self.schema, self.modalities = file.domain.schema, file.domain.names
        self.method = build_method(parse_config(file.config), file.domain, file.resolution)
        self.network, self.latent_size = self.method.generator, self.method.config.latent_size

    @property
    def attributes(self) -> tuple[str, ...]:
        return self.schema.attributes

    @property
    def ages(self) -> dict[str, int]:
        """The age groups that it was trained on, each with a typical age in years."""
        if AGE not in self.schema.groups:
            return {}
        known = self.file.trained_values(self.schema.column(AGE.name))
        return {AGE.values[value]: AGE_MIDDLES[value] for value in known}

    @property
    def categories(self) -> dict[str, list[str]]:
        """The values that it was trained on, for each categorical condition other than age."""
        return {
            group.name: [
                *map(group.value, self.file.trained_values(self.schema.column(group.name)))
            ]
            for group in self.schema.groups
            if group != AGE
        }

    @property
    def scales(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest value of each continuous condition."""
        return {scale.name: (scale.low, scale.high) for scale in self.schema.scales}

    @functools.cached_property
    def variables(self) -> Variables:
        """The generator's Flax variables, on the device."""
        with jax.ensure_compile_time_eval():  # The first use may be inside a caller's `jax.jit`.
            variables: Variables = jax.device_put(to_variables(self.file.arrays))
        return variables

    def apply(
        self, latents: ArrayLike, conditions: ArrayLike, variables: Variables | None = None
    ) -> dict[str, jax.Array]:
        """A pure function, which works under `jax.jit`, `grad`, `jvp` and `vmap`.

        Args:
            latents: [..., latent_size], from a standard normal distribution.
            conditions: [..., width], as `Model.inputs` gives them. The leading axes broadcast.
            variables: Weights to use in place of `self.variables`, for example to tune them.

        Returns:
            Per modality, float32 [..., size, size, channels], nominally from -1 to 1.
        """
        z, y = jnp.asarray(latents, jnp.float32), jnp.asarray(conditions, jnp.float32)
        if (z.shape[-1:], y.shape[-1:]) != ((self.latent_size,), (self.schema.width,)):
            raise UserError(
                f"Give latents of [..., {self.latent_size}] and conditions of "
                f"[..., {self.schema.width}], not {list(z.shape)} and {list(y.shape)}."
            )
        lead = jnp.broadcast_shapes(z.shape[:-1], y.shape[:-1])
        rows = (
            jnp.broadcast_to(x, (*lead, x.shape[-1])).reshape(math.prod(lead), x.shape[-1])
            for x in (z, y)
        )
        images = _generate(self.network, variables or self.variables, *rows, self.file.alpha)
        pairs = zip(self.modalities, images, strict=True)
        return {name: x.reshape(*lead, *x.shape[1:]) for name, x in pairs}

    def request(self, attributes: Attributes, age: float | str | None) -> np.ndarray:
        """A row of labels in which whatever was not asked for is unknown."""
        if "," in str(age):
            raise UserError(f"'{age}' is several ages. Give one.")
        self.file.pool.require(wanted := self.schema.request(attributes, age))
        return wanted

    def render(self, latents: np.ndarray, conditions: np.ndarray) -> Pictures:
        """The uint8 faces for [n, latent] and encoded [n, conditions]."""
        chunks = list(self.stream(latents, conditions))
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in self.modalities}

    def stream(self, latents: np.ndarray, conditions: np.ndarray) -> Iterator[Pictures]:
        """`render`, a few faces at a time. The next few are computed while the caller works."""
        size = next((size for size in _CHUNKS if size >= len(latents)), _CHUNKS[-1])
        padding = ((0, -len(latents) % size), (0, 0))
        inputs = [np.pad(x.astype(np.float32), padding) for x in (latents, conditions)]
        render, alpha = _renderer(self.network), np.float32(self.file.alpha)

        def launch(start: int) -> Images:
            chunk = (x[start : start + size] for x in inputs)
            return render(self.variables, *chunk, alpha) if start < len(latents) else ()

        upcoming = launch(0)
        for start in range(0, len(latents), size):
            current, upcoming = upcoming, launch(start + size)
            pairs = zip(self.modalities, current, strict=True)
            yield {name: np.asarray(x)[: len(latents) - start] for name, x in pairs}


@functools.cache
def _renderer(network: nn.Module) -> Callable[..., Images]:
    """Equal networks share it, so that a run's many snapshots compile it once."""

    def render(variables: Variables, z: jax.Array, y: jax.Array, alpha: jax.Array) -> Images:
        images = generate(network, variables, z, y, alpha)
        return tuple(jnp.rint((x.clip(-1, 1) + 1) * 127.5).astype(jnp.uint8) for x in images)

    return runtime.jit(render)
