"""StarGAN v2's networks (Choi et al., arXiv:1912.01865, appendix E). A domain is a modality.

Images have three channels, and `domains` is one-hot [n, modalities].
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.data.domain import Modality
from mmface_jax.methods.base import Images
from mmface_jax.methods.colour import as_colour, as_modality
from mmface_jax.nn.activation import leaky_relu
from mmface_jax.nn.convolution import convolve
from mmface_jax.nn.resampling import downsample, upsample

LATENT, STYLE = 16, 64
_WIDEST, _BOTTLENECK = 512, 16
_INIT = nn.initializers.variance_scaling(2.0, "fan_in", "normal")

Norm = Callable[[jax.Array], jax.Array]


def _channels(size: int, width: float) -> int:
    return max(8, int(min(2**14 // size, _WIDEST) * width))


def _dense(x: jax.Array, features: int, bias: bool = True) -> jax.Array:
    return nn.Dense(features, bias, x.dtype, kernel_init=_INIT)(x)


def _instance_norm(x: jax.Array, affine: bool = True) -> jax.Array:
    norm = nn.LayerNorm(1e-5, x.dtype, use_bias=affine, use_scale=affine, reduction_axes=(1, 2))
    return jnp.asarray(norm(x))


def _select(heads: jax.Array, domains: jax.Array) -> jax.Array:
    """Selects from [n, modalities, k] the head of each example's domain."""
    return (heads * domains[..., None]).sum(1, dtype=jnp.float32)


class _Conv(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", _INIT, (3, 3, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return convolve(x, kernel.astype(x.dtype)) + bias.astype(x.dtype)


def _block(x: jax.Array, features: int, norm: Norm = lambda x: x, resize: int = 0) -> jax.Array:
    """A pre-activation residual block, which halves the size at −1 and doubles it at 1."""
    skip = x if x.shape[-1] == features else _dense(x, features, bias=False)
    y = leaky_relu(norm(x))
    if resize > 0:
        y, skip = _Conv(features)(upsample(y)), upsample(skip)
    else:
        y = _Conv(x.shape[-1])(y)
    if resize < 0:
        y, skip = downsample(y), downsample(skip)
    return jnp.asarray((skip + _Conv(features)(leaky_relu(norm(y)))) * 0.5**0.5)


class Translator(nn.Module):
    """G(x, s)."""

    width: float
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, images: jax.Array, style: jax.Array) -> jax.Array:
        def adain(x: jax.Array) -> jax.Array:
            both = _dense(style.astype(x.dtype), 2 * x.shape[-1])[:, None, None]
            scale, shift = jnp.split(both, 2, axis=-1)
            return (1 + scale) * _instance_norm(x, affine=False) + shift

        full = images.shape[1]
        x = _Conv(_channels(full, self.width))(images.astype(self.dtype))
        while x.shape[1] > min(_BOTTLENECK, full // 2):
            x = _block(x, _channels(x.shape[1] // 2, self.width), _instance_norm, -1)
        for norm in (_instance_norm, _instance_norm, adain, adain):
            x = _block(x, x.shape[-1], norm)
        while x.shape[1] < full:
            x = _block(x, _channels(2 * x.shape[1], self.width), adain, 1)
        return _dense(leaky_relu(_instance_norm(x)), 3).astype(jnp.float32)


class Mapping(nn.Module):
    """F_y(z): four shared layers, then four per domain."""

    width: float

    @nn.compact
    def __call__(self, latents: jax.Array, domains: jax.Array) -> jax.Array:
        def hidden(x: jax.Array, layers: int) -> jax.Array:
            for _ in range(layers):
                x = nn.relu(_dense(x, max(STYLE, int(_WIDEST * self.width))))
            return x

        shared = hidden(latents[:, :LATENT], 4)
        heads = [_dense(hidden(shared, 3), STYLE) for _ in range(domains.shape[1])]
        return _select(jnp.stack(heads, 1), domains)


class Encoder(nn.Module):
    """The style encoder E_y(x), or with one output the discriminator D_y(x): a head per domain."""

    width: float
    outputs: int
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, images: jax.Array, domains: jax.Array) -> jax.Array:
        x = _Conv(_channels(images.shape[1], self.width))(images.astype(self.dtype))
        while x.shape[1] > 4:
            x = _block(x, _channels(x.shape[1] // 2, self.width), resize=-1)
        x = leaky_relu(_dense(leaky_relu(x).reshape(len(x), -1), x.shape[-1]))
        heads = _dense(x, domains.shape[1] * self.outputs)
        return _select(heads.reshape(*domains.shape, -1), domains)


class Generator(nn.Module):
    """The source's first modality as it is, and its translation into each of the others."""

    source: nn.Module
    width: float
    modalities: tuple[Modality, ...]
    dtype: jnp.dtype

    def setup(self) -> None:
        self.translator = Translator(self.width, self.dtype)
        self.mapping = Mapping(self.width)
        self.style_encoder = Encoder(self.width, STYLE, self.dtype)

    def __call__(
        self, latents: jax.Array, conditions: jax.Array, alpha: jax.Array | float = 1.0
    ) -> Images:
        first = self.source(latents, conditions)[0]
        images, photo = [first], as_colour(first.clip(-1, 1))
        for index, modality in enumerate(self.modalities[1:], 1):
            domains = jax.nn.one_hot(jnp.full(len(latents), index), len(self.modalities))
            images.append(as_modality(self.translate(photo, self.map(latents, domains)), modality))
        return tuple(images)

    def translate(self, images: jax.Array, style: jax.Array) -> jax.Array:
        return self.translator(images, style)

    def map(self, latents: jax.Array, domains: jax.Array) -> jax.Array:
        return self.mapping(latents, domains)

    def encode(self, images: jax.Array, domains: jax.Array) -> jax.Array:
        return self.style_encoder(images, domains)

    def every_part(
        self, latents: jax.Array, conditions: jax.Array, domains: jax.Array
    ) -> jax.Array:
        """Calls every part, since Flax initialises only the layers that are called."""
        image = as_colour(self(latents, conditions)[0])
        return self.translate(image, self.map(latents, domains) + self.encode(image, domains))
