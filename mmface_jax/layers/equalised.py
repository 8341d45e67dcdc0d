"""Layers with an equalised learning rate (Karras et al., arXiv:1710.10196, section 4.1).

Weights are stored in float32 at unit variance. He's constant is applied, and the result cast to
the input's type, at each call, so that Adam moves every layer at the same relative speed.
"""

import math

import flax.linen as nn
import jax

from mmface_jax.layers import convolution

RELU_GAIN = math.sqrt(2)


def _weights(
    layer: nn.Module, x: jax.Array, shape: tuple[int, ...], gain: float
) -> tuple[jax.Array, jax.Array]:
    kernel = layer.param("kernel", nn.initializers.normal(1.0), shape)
    bias = layer.param("bias", nn.initializers.zeros, shape[-1:])
    scale = gain / math.sqrt(math.prod(shape[:-1]))
    return (kernel * scale).astype(x.dtype), bias.astype(x.dtype)


class Dense(nn.Module):
    """A linear map of the last axis. On images, that is a 1×1 convolution."""

    features: int
    gain: float = RELU_GAIN

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = _weights(self, x, (x.shape[-1], self.features), self.gain)
        return (x.reshape(-1, x.shape[-1]) @ kernel + bias).reshape(*x.shape[:-1], -1)


class Conv(nn.Module):
    """A 3×3 convolution, optionally of the input at twice its size."""

    features: int
    upsample: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = _weights(self, x, (3, 3, x.shape[-1], self.features), RELU_GAIN)
        apply = convolution.upsample_and_convolve if self.upsample else convolution.convolve
        y = apply(x.reshape(-1, *x.shape[-3:]), kernel) + bias
        return y.reshape(*x.shape[:-3], *y.shape[1:])
