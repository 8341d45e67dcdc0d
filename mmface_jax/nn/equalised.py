"""Layers with an equalised learning rate (Karras et al., arXiv:1710.10196, section 4.1).

Weights are stored in float32 at unit variance. He's constant is applied, and the result cast to
the input's type, at each call, so that Adam moves every layer at the same relative speed.
"""

import functools
import math
from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.nn import convolution
from mmface_jax.nn.cpu import bias as cpu_bias
from mmface_jax.nn.multilinear import Multilinear

RELU_GAIN = math.sqrt(2)


def _weights(
    layer: nn.Module, x: jax.Array, shape: tuple[int, ...], gain: float
) -> tuple[jax.Array, jax.Array]:
    kernel = layer.param("kernel", nn.initializers.normal(1.0), shape)
    bias = layer.param("bias", nn.initializers.zeros, shape[-1:])
    scale = gain / math.sqrt(math.prod(shape[:-1]))
    return (kernel * scale).astype(x.dtype), bias.astype(x.dtype)


@functools.cache
def _broadcast(shape: tuple[int, ...]) -> Multilinear:
    return Multilinear(lambda x: jnp.broadcast_to(x, shape), lambda x: cpu_bias.broadcast(x, shape))


def _add(x: jax.Array, bias: jax.Array) -> jax.Array:
    return x + _broadcast(x.shape)(bias)


class Dense(nn.Module):
    """A linear map of the last axis. On images, that is a 1×1 convolution."""

    features: int
    gain: float = RELU_GAIN

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = _weights(self, x, (x.shape[-1], self.features), self.gain)
        return _add(x.reshape(-1, x.shape[-1]) @ kernel, bias).reshape(*x.shape[:-1], -1)


class Conv(nn.Module):
    """A 3×3 convolution, optionally of the input at twice its size."""

    features: int
    upsample: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = _weights(self, x, (3, 3, x.shape[-1], self.features), RELU_GAIN)
        apply = convolution.upsample_and_convolve if self.upsample else convolution.convolve
        return _add(_per_image(apply, x, kernel), bias)


class Down(nn.Module):
    """A 4×4 convolution of stride 2."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = _weights(self, x, (2, 2, 4 * x.shape[-1], self.features), RELU_GAIN)
        return _add(_per_image(convolution.convolve_down, x, kernel), bias)


class _Weights(nn.Module):
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _weights(self, x, self.shape, RELU_GAIN)


def dense_each(images: Mapping[str, jax.Array], features: int) -> jax.Array:
    """Stacks, on the axis before the height, a `Dense` of each image with that image's name.

    It is one product. Each image keeps to its own channels of a shared input, beside a channel
    of ones for its bias. Stacking the small inputs costs far less than stacking the features.
    """
    weights, inputs = [], []
    start, total = 0, sum(x.shape[-1] + 1 for x in images.values())
    for name, x in images.items():
        kernel, bias = _Weights((x.shape[-1], features), name=name)(x)
        weights += [kernel, bias[None]]
        x = jnp.concatenate([x, jnp.ones_like(x[..., :1])], -1)
        inputs.append(jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(start, total - start - x.shape[-1])]))
        start += x.shape[-1]
    x = jnp.stack(inputs, -4)
    return (x.reshape(-1, total) @ jnp.concatenate(weights)).reshape(*x.shape[:-1], features)


def _per_image(apply: Callable[..., jax.Array], x: jax.Array, kernel: jax.Array) -> jax.Array:
    y = apply(x.reshape(-1, *x.shape[-3:]), kernel)
    return y.reshape(*x.shape[:-3], *y.shape[1:])
