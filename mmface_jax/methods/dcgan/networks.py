"""DCGAN's networks (Radford et al., arXiv:1511.06434), with an outermost layer per modality."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Modality
from mmface_jax.methods.base import Images
from mmface_jax.nn.activation import leaky_relu
from mmface_jax.nn.convolution import convolve_down, convolve_up

SIZES: tuple[int, ...] = (8, 16, 32, 64, 128, 256)
_CHANNELS = {4: 1024, 8: 512, 16: 256, 32: 128, 64: 64, 128: 32}
_INIT = nn.initializers.normal(0.02)


def with_planes(x: jax.Array, values: jax.Array) -> jax.Array:
    """Appends [n, k] to [n, height, width, channels], as constant channels."""
    planes = jnp.broadcast_to(values[:, None, None], (*x.shape[:-1], values.shape[-1]))
    return jnp.concatenate([x, planes.astype(x.dtype)], -1)


def interleave(modalities: Sequence[jax.Array]) -> jax.Array:
    """Joins modalities into one [n · modalities, ...] batch, keeping each example on its device."""
    return jax.lax.collapse(jnp.stack(modalities, 1), 0, 2)


class Strided(nn.Module):
    """A 4×4 convolution that halves the size, or with `up` doubles it."""

    features: int
    up: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        inputs, outputs = x.shape[-1], self.features
        shape = (inputs, 4 * outputs) if self.up else (4 * inputs, outputs)
        kernel = self.param("kernel", _INIT, (2, 2, *shape)).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, (outputs,)).astype(x.dtype)
        return (convolve_up if self.up else convolve_down)(x, kernel) + bias


class Outputs(NamedTuple):
    """Per example and modality: the score, the labels' logits, and the last convolution's map."""

    scores: jax.Array
    logits: jax.Array
    features: jax.Array


class _Network(nn.Module):
    width: float
    schema: Schema
    modalities: tuple[Modality, ...]
    resolution: int
    dtype: jnp.dtype = jnp.dtype("float32")

    @property
    def sizes(self) -> list[int]:
        """The sizes of the feature maps, smallest first."""
        return [size for size in _CHANNELS if size < self.resolution]

    def channels(self, size: int) -> int:
        return max(8, int(_CHANNELS[size] * self.width))

    def dense(self, features: int, name: str) -> nn.Dense:
        return nn.Dense(features, dtype=self.dtype, kernel_init=_INIT, name=name)


class Generator(_Network):
    training: bool = False

    @nn.compact
    def __call__(
        self, latents: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        x = self.trunk(jnp.hstack([latents, conditions]))
        heads = (Strided(m.channels, up=True, name=f"out_{m.name}") for m in self.modalities)
        return tuple(jnp.tanh(head(x)).astype(jnp.float32) for head in heads)

    def trunk(self, code: jax.Array) -> jax.Array:
        """Every layer but the last."""
        x = self.dense(16 * self.channels(4), "mlp")(code).reshape(len(code), 4, 4, -1)
        for size in self.sizes:
            if size > 4:
                x = Strided(self.channels(size), up=True, name=f"conv_{size}")(x)
            norm = nn.BatchNorm(
                not self.training, momentum=0.9, dtype=self.dtype, name=f"norm_{size}"
            )
            x = self.with_labels(nn.relu(norm(x)))
        return x

    def with_labels(self, x: jax.Array) -> jax.Array:
        """Lets a subclass append labels to each layer's output."""
        return x


class Discriminator(_Network):
    """It predicts the labels as an auxiliary classifier, and is not given them."""

    @nn.compact
    def __call__(self, images: Sequence[jax.Array], conditions: jax.Array) -> Outputs:
        x = self.first_layer([image.astype(self.dtype) for image in images], conditions)
        for size in self.sizes[-2::-1]:
            x = Strided(self.channels(size), name=f"conv_{size}")(x)
            norm = nn.LayerNorm(1e-5, self.dtype, reduction_axes=(0, 1, 2), name=f"norm_{size}")
            x = leaky_relu(norm(x))
        x = x.reshape(len(conditions), len(images), -1)
        y = self.dense(1 + self.label_logits, "out")(x).astype(jnp.float32)
        return Outputs(y[..., 0], y[..., 1:], x.astype(jnp.float32))

    @property
    def label_logits(self) -> int:
        return self.schema.width

    def first_layer(self, images: Sequence[jax.Array], conditions: jax.Array) -> jax.Array:
        """The first layer's output, as one batch."""
        pairs = zip(self.modalities, images, strict=True)
        features = self.channels(self.sizes[-1])
        return leaky_relu(interleave([Strided(features, name=f"in_{m.name}")(x) for m, x in pairs]))
