"""A projected discriminator, on a frozen ResNet-18's features (Sauer et al., arXiv:2111.01007).

It teaches skin, hair and edges from far fewer images than the pixel discriminator needs. On its
own, or at a high weight, it lets a face's layout drift, so it only assists the other.
"""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mmface_jax.io import weights
from mmface_jax.methods.base import Networks
from mmface_jax.nn.activation import Activate
from mmface_jax.nn.equalised import Conv, Dense
from mmface_jax.nn.pretrained import ConvNorm, imagenet_input, read_weights
from mmface_jax.nn.resampling import space_to_depth

WEIGHTS = weights.timm(
    "resnet18.a1_in1k",
    revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
    sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
MIN_SIZE = 64
_CHANNELS = 128
_USUAL_MEAN = 0.6  # The typical mean of rectified features once they are normalised.


class Backbone(nn.Module):
    """ResNet-18's first three stages, with 2×2 pooling, whose gradient is much cheaper."""

    @nn.compact
    def __call__(self, images: jax.Array) -> list[jax.Array]:
        layer = functools.partial(ConvNorm, differentiable=True)
        x = imagenet_input((images + 1) * 127.5).astype(images.dtype)
        x = nn.relu(layer(64, (7, 7), 2, name="conv1")(x))
        x = functools.reduce(jnp.maximum, jnp.split(space_to_depth(x), 4, -1))
        maps = []
        for stage, features in enumerate((64, 128, 256), 1):
            for block in range(2):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
                y = nn.relu(layer(features, (3, 3), stride, name=f"{name}.conv1")(x))
                y = layer(features, (3, 3), name=f"{name}.conv2")(y)
                if stride > 1:
                    x = layer(features, stride=stride, name=f"{name}.downsample.0")(x)
                x = nn.relu(x + y)
            maps.append(x)
        return maps


class Heads(nn.Module):
    """Scores every position of each feature map. Faces are aligned, so each has its own weights."""

    @nn.compact
    def __call__(self, maps: Sequence[jax.Array]) -> list[jax.Array]:
        scores = []
        for level, x in enumerate(maps):
            x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3) - _USUAL_MEAN
            x = Activate()(Dense(_CHANNELS, name=f"mix_{level}")(x if level else space_to_depth(x)))
            x = Activate()(Conv(_CHANNELS, name=f"conv_{level}")(x))
            name = f"score_{level}_{x.shape[1]}"
            places = self.param(name, nn.initializers.normal(1.0), x.shape[1:])
            scores.append((x * places).sum(-1) * _CHANNELS**-0.5)
        return scores


def init(key: jax.Array, resolution: int) -> Networks:
    maps, backbone = Backbone().init_with_output(key, jnp.zeros((1, resolution, resolution, 3)))
    return {"backbone": dict(backbone), "heads": dict(Heads().init(key, maps))}


def pretrained() -> Networks:
    return {"backbone": {"params": read_weights(WEIGHTS.path(), Backbone())}}


def scores(networks: Networks, images: jax.Array) -> list[jax.Array]:
    return Heads().bind(networks["heads"])(Backbone().bind(networks["backbone"])(images))
