"""DCGAN's networks (Radford et al., arXiv:1511.06434), with an outermost layer per modality."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.domain import Modality
from mmface_jax.layers.activation import leaky_relu
from mmface_jax.layers.convolution import convolve_down, convolve_up
from mmface_jax.methods.base import Images

SIZES = (8, 16, 32, 64, 128, 256)
_CHANNELS = {4: 1024, 8: 512, 16: 256, 32: 128, 64: 64, 128: 32}
_INIT = nn.initializers.normal(0.02)


def _with_planes(x: jax.Array, values: jax.Array) -> jax.Array:
    """Appends [n, k] to [n, height, width, channels], as constant channels."""
    planes = jnp.broadcast_to(values[:, None, None], (*x.shape[:-1], values.shape[-1]))
    return jnp.concatenate([x, planes.astype(x.dtype)], -1)


class _Strided(nn.Module):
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


class _Network(nn.Module):
    width: float
    modalities: tuple[Modality, ...]
    resolution: int
    dtype: jnp.dtype = jnp.dtype("float32")

    @property
    def sizes(self) -> list[int]:
        """Of the feature maps, smallest first."""
        return [size for size in _CHANNELS if size < self.resolution]

    def channels(self, size: int) -> int:
        return max(8, int(_CHANNELS[size] * self.width))

    def dense(self, features: int, name: str) -> nn.Dense:
        return nn.Dense(features, dtype=self.dtype, kernel_init=_INIT, name=name)


class Generator(_Network):
    training: bool = False

    @nn.compact
    def __call__(
        self, noise: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        norm = functools.partial(nn.BatchNorm, not self.training, momentum=0.9, dtype=self.dtype)
        x = self.dense(16 * self.channels(4), "mlp")(jnp.concatenate([noise, conditions], -1))
        x = nn.relu(norm(name="norm_4")(x.reshape(len(x), 4, 4, -1)))
        for size in self.sizes[1:]:
            x = _Strided(self.channels(size), up=True, name=f"conv_{size}")(x)
            x = nn.relu(norm(name=f"norm_{size}")(x))
        heads = (_Strided(m.channels, up=True, name=f"out_{m.name}") for m in self.modalities)
        return tuple(jnp.tanh(head(x)).astype(jnp.float32) for head in heads)


class Critic(_Network):
    """The conditions join the first convolution's output (Perarnau et al., arXiv:1611.06355)."""

    @nn.compact
    def __call__(self, images: Sequence[jax.Array], conditions: jax.Array) -> jax.Array:
        """The logits of being real, as [n, modalities]."""
        first = self.channels(self.sizes[-1])
        maps = [
            leaky_relu(_Strided(first, name=f"in_{modality.name}")(x.astype(self.dtype)))
            for modality, x in zip(self.modalities, images, strict=True)
        ]
        maps = [_with_planes(x, conditions) for x in maps]
        # Modalities are interleaved, which keeps each example on its own device.
        x = jax.lax.collapse(jnp.stack(maps, 1), 0, 2)
        for size in self.sizes[-2::-1]:
            x = _Strided(self.channels(size), name=f"conv_{size}")(x)
            norm = nn.LayerNorm(1e-5, self.dtype, reduction_axes=(0, 1, 2), name=f"norm_{size}")
            x = leaky_relu(norm(x))
        x = x.reshape(len(maps[0]), len(maps), -1)
        return self.dense(1, "out")(x)[..., 0].astype(jnp.float32)
