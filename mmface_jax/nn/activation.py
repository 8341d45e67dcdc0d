"""Leaky ReLU and the normalisation that follows it, on [batch, ..., height, width, channels]."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.nn.cpu import activation as cpu
from mmface_jax.nn.multilinear import Multilinear

Normalisation = Literal["feature", "batch", "instance", "none"]
leaky_relu = cpu.leaky_relu


@jax.custom_vjp
def _broadcast_mean(x: jax.Array) -> jax.Array:
    # Adding 0·x gives this the shape of a softmax. XLA's GPU backend then fuses the mean with the
    # element-wise work on both sides, where it would otherwise pass over the features twice.
    return 0 * x + x.sum(-1, keepdims=True) * (1 / x.shape[-1])


_broadcast_mean.defvjp(lambda x: (_broadcast_mean(x), None), lambda _, dy: (_broadcast_mean(dy),))
_channel_mean = Multilinear(_broadcast_mean, _broadcast_mean)


def _equalised(x: jax.Array) -> jax.Array:
    """Leaky ReLU, then feature equalisation (Att2MFace's equation 2), computed in float32."""
    # The barriers keep reshapes out of the fusion, which would take minutes to find a tiling for.
    a = jnp.asarray(jax.lax.optimization_barrier(x), jnp.float32)
    a *= jnp.where(a > 0, 1, cpu.LEAK)
    y = a * jax.lax.rsqrt(_channel_mean(a * a) + cpu.EPSILON)
    return jnp.asarray(jax.lax.optimization_barrier(y.astype(x.dtype)))


class Activate(nn.Module):
    """Leaky ReLU, then a normalisation. "feature" is feature equalisation, or pixel norm.

    Batch statistics are never shared across the axes between batch and height, so a
    discriminator can take real and generated images in one pass and still keep them apart.

    Attributes:
        training: Use the batch's own statistics instead of the running ones.
        track: Keep running statistics. A network that is only ever trained needs none.
    """

    normalisation: Normalisation = "none"
    training: bool = True
    track: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        pixels = x.reshape(-1, x.shape[-1])  # XLA vectorises two axes better than six.
        if self.normalisation == "feature":
            y = jax.lax.platform_dependent(
                pixels, cpu=lambda x: cpu.equalised(x)[0], default=_equalised
            )
            return jnp.reshape(y, x.shape)
        x = leaky_relu(pixels).reshape(x.shape)
        if self.normalisation == "none":
            return x
        if self.normalisation == "batch" and self.track:
            return jnp.asarray(nn.BatchNorm(not self.training, momentum=0.9, dtype=x.dtype)(x))
        axes = (0, -3, -2) if self.normalisation == "batch" else (-3, -2)
        return jnp.asarray(nn.LayerNorm(1e-5, x.dtype, reduction_axes=axes)(x))
