"""LPIPS (Zhang et al., arXiv:1801.03924) on VGG-16, with its authors' version 0.1 calibration."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import safetensors.numpy

from mmface_jax.io import weights
from mmface_jax.nn.pretrained import ConvNorm, imagenet_input, max_pool

WEIGHTS = weights.timm(
    "vgg16.tv_in1k",
    revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)
MIN_SIZE = 16

# Each block's channels, and its convolutions' positions in torchvision's list of layers.
_BLOCKS = (
    (64, (0, 2)),
    (128, (5, 7)),
    (256, (10, 12, 14)),
    (512, (17, 19, 21)),
    (512, (24, 26, 28)),
)


class Lpips(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        """[2n, size, size, channels] from 0 to 255, to the distances within n consecutive pairs."""
        calibration = safetensors.numpy.load_file(Path(__file__).with_name("lpips_vgg.safetensors"))
        x, distance = imagenet_input(images), jnp.zeros(len(images) // 2)
        for block, (features, positions) in enumerate(_BLOCKS):
            x = max_pool(x, 2, 2) if block else x
            for position in positions:
                x = nn.relu(ConvNorm(features, (3, 3), name=f"features.{position}")(x))
            unit = x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-10)
            pairs = unit.reshape(-1, 2, *unit.shape[1:])
            gaps = jnp.square(pairs[:, 0] - pairs[:, 1]) * calibration[f"lin{block}"]
            distance += gaps.sum(-1).mean((1, 2))
        return distance
