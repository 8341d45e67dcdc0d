"""Inception-v3 (Szegedy et al., arXiv:1512.00567), up to its 2,048 pooled features."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.io import weights
from mmface_jax.nn.cpu.chunks import in_chunks
from mmface_jax.nn.pretrained import ConvNorm, max_pool

WEIGHTS = weights.timm(
    "inception_v3.tv_in1k",
    revision="393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    sha256="9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
)
EPSILON = 1e-3
SIZE = 299

_Layer = tuple[int] | tuple[int, tuple[int, int]] | tuple[int, tuple[int, int], int, bool]
_WIDE, _TALL = (1, 7), (7, 1)
_halve = functools.partial(max_pool, size=3, stride=2)


class Inception(nn.Module):
    """The network without its classifiers.

    Attributes:
        like_2015: Pool as the 2015 TensorFlow graph behind published FID values does. Its
            averages leave the padding out, and its last block takes a maximum instead.
    """

    like_2015: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[n, size, size, 3] in [-1, 1], with a size of at least 75."""
        x = in_chunks(self, Inception.early, x)
        for name, inner in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
            x = self.block_c(f"Mixed_{name}.branch", x, inner)
        x = self.block_d("Mixed_7a.branch", x)
        x = self.block_e("Mixed_7b.branch", x, by_maximum=False)
        return self.block_e("Mixed_7c.branch", x, by_maximum=self.like_2015).mean((1, 2))

    def early(self, x: jax.Array) -> jax.Array:
        """The layers down to the 17×17 feature maps."""
        x = self.conv("Conv2d_1a_3x3", x, 32, (3, 3), stride=2, same=False)
        x = self.conv("Conv2d_2a_3x3", x, 32, (3, 3), same=False)
        x = self.conv("Conv2d_2b_3x3", x, 64, (3, 3), pool=_halve)
        x = self.conv("Conv2d_3b_1x1", x, 80)
        x = self.conv("Conv2d_4a_3x3", x, 192, (3, 3), same=False, pool=_halve)
        for name, pooled in (("5b", 32), ("5c", 64), ("5d", 64)):
            x = self.block_a(f"Mixed_{name}.branch", x, pooled)
        return self.block_b("Mixed_6a.branch", x)

    def conv(
        self, name: str, x: jax.Array, features: int, size: tuple[int, int] = (1, 1),
        stride: int = 1, same: bool = True, pool: Callable[[jax.Array], jax.Array] | None = None,
    ) -> jax.Array:  # fmt: skip
        return nn.relu(ConvNorm(features, size, stride, same, pool, name=name)(x))

    def chain(self, name: str, x: jax.Array, *layers: _Layer) -> jax.Array:
        for number, layer in enumerate(layers, 1):
            x = self.conv(f"{name}_{number}", x, *layer)
        return x

    def pooled(self, name: str, x: jax.Array, features: int) -> jax.Array:
        average = functools.partial(
            nn.avg_pool, window_shape=(3, 3), padding="SAME", count_include_pad=not self.like_2015
        )
        return self.conv(f"{name}_pool", x, features, pool=average)

    def block_a(self, name: str, x: jax.Array, pooled: int) -> jax.Array:
        return _join(
            self.conv(f"{name}1x1", x, 64),
            self.chain(f"{name}5x5", x, (48,), (64, (5, 5))),
            self.chain(f"{name}3x3dbl", x, (64,), (96, (3, 3)), (96, (3, 3))),
            self.pooled(name, x, pooled),
        )

    def block_b(self, name: str, x: jax.Array) -> jax.Array:
        return _join(
            self.conv(f"{name}3x3", x, 384, (3, 3), stride=2, same=False),
            self.chain(f"{name}3x3dbl", x, (64,), (96, (3, 3)), (96, (3, 3), 2, False)),
            _halve(x),
        )

    def block_c(self, name: str, x: jax.Array, inner: int) -> jax.Array:
        double = (inner,), (inner, _TALL), (inner, _WIDE), (inner, _TALL), (192, _WIDE)
        return _join(
            self.conv(f"{name}1x1", x, 192),
            self.chain(f"{name}7x7", x, (inner,), (inner, _WIDE), (192, _TALL)),
            self.chain(f"{name}7x7dbl", x, *double),
            self.pooled(name, x, 192),
        )

    def block_d(self, name: str, x: jax.Array) -> jax.Array:
        long = (192,), (192, _WIDE), (192, _TALL), (192, (3, 3), 2, False)
        return _join(
            self.chain(f"{name}3x3", x, (192,), (320, (3, 3), 2, False)),
            self.chain(f"{name}7x7x3", x, *long),
            _halve(x),
        )

    def block_e(self, name: str, x: jax.Array, by_maximum: bool) -> jax.Array:
        single = self.chain(f"{name}3x3", x, (384,))
        double = self.chain(f"{name}3x3dbl", x, (448,), (384, (3, 3)))
        return _join(
            self.conv(f"{name}1x1", x, 320),
            self.conv(f"{name}3x3_2a", single, 384, (1, 3)),
            self.conv(f"{name}3x3_2b", single, 384, (3, 1)),
            self.conv(f"{name}3x3dbl_3a", double, 384, (1, 3)),
            self.conv(f"{name}3x3dbl_3b", double, 384, (3, 1)),
            self.conv(f"{name}_pool", max_pool(x, 3, 1, 1), 192)
            if by_maximum
            else self.pooled(name, x, 192),
        )


def _join(*branches: jax.Array) -> jax.Array:
    return jnp.concatenate(branches, axis=-1)
