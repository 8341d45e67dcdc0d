"""The convolution that pretrained networks are made of, and a reader for their PyTorch weights."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from mmface_jax.errors import UserError
from mmface_jax.nn.convolution import convolve, strided
from mmface_jax.nn.variables import Params

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def imagenet_input(images: jax.Array) -> jax.Array:
    """Grey or RGB from 0 to 255, standardised as VGG and ResNet expect."""
    return (images.astype(jnp.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD


def max_pool(x: jax.Array, size: int, stride: int, padding: int = 0) -> jax.Array:
    return cast(jax.Array, nn.max_pool(x, (size, size), (stride, stride), [(padding, padding)] * 2))


class ConvNorm(nn.Module):
    """A convolution and its batch normalisation, whose statistics are frozen.

    Attributes:
        pool: Applied before the bias, where it is cheapest. An average commutes with the 1×1
            convolution before it, and a maximum with the bias and the ReLU after it.
        mixed_precision: Round a 1×1 convolution's inputs to bfloat16. Its sums stay float32.
        differentiable: Gradients will flow, so a stride of 2 takes the form that suits them.
    """

    features: int
    size: tuple[int, int] = (1, 1)
    stride: int = 1
    same: bool = True
    pool: Callable[[jax.Array], jax.Array] | None = None
    mixed_precision: bool = False
    differentiable: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (*self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape).astype(x.dtype)
        scale = self.param("scale", nn.initializers.ones, shape[-1:]).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:]).astype(x.dtype)
        scale = jax.lax.stop_gradient(scale)
        kernel = kernel * scale if self.pool else kernel
        if self.size == (1, 1) and self.stride == 1:
            pair = (
                a.astype(jnp.bfloat16) if self.mixed_precision else a for a in (x, kernel[0, 0])
            )
            y = jnp.matmul(*pair, preferred_element_type=x.dtype)
        elif self.differentiable and self.stride == 2:
            y = strided(x, kernel)
        else:
            height, width = (side // 2 * self.same for side in self.size)
            y = convolve(x, kernel, (height, width), self.stride)
        return (self.pool(y) if self.pool else y * scale) + bias


def _tensors(path: Path) -> dict[str, np.ndarray]:
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    try:
        import torch
    except ImportError:
        raise UserError(
            f"Reading {path} needs PyTorch. Install it, or give a .safetensors file."
        ) from None
    return {k: v.numpy() for k, v in torch.load(path, "cpu", weights_only=True).items()}


@contextlib.contextmanager
def tensors_in(path: Path, network: str) -> Iterator[dict[str, np.ndarray]]:
    """A file's arrays by their PyTorch names. A failure to use them blames the file."""
    try:
        yield _tensors(path)
    except UserError:
        raise
    except Exception as error:  # Each reader has its own errors for a damaged file.
        raise UserError(f"{path} does not hold {network} weights ({error!r}).") from None


def read_weights(path: Path, network: nn.Module, epsilon: float = 1e-5) -> Params:
    """The parameters of a network of `ConvNorm`s. `epsilon` is its batch normalisation's."""
    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((2, 96, 96, 3)))["params"]
    params = {}
    with tensors_in(path, type(network).__name__) as tensors:
        for (*layer, leaf), expected in traverse_util.flatten_dict(shapes).items():
            if leaf == "kernel":
                arrays = _layer(tensors, ".".join(layer), epsilon)
                if arrays["kernel"].shape != expected.shape:
                    raise KeyError(".".join(layer))
                params.update({(*layer, name): array for name, array in arrays.items()})
    return cast(Params, traverse_util.unflatten_dict(params))


def _layer(tensors: dict[str, np.ndarray], name: str, epsilon: float) -> dict[str, np.ndarray]:
    name += ".conv" * (f"{name}.weight" not in tensors)
    kernel = np.ascontiguousarray(tensors[f"{name}.weight"].transpose(2, 3, 1, 0))
    if (bias := tensors.get(f"{name}.bias")) is not None:
        return {"kernel": kernel, "scale": np.ones_like(bias), "bias": bias}
    norm = re.sub(r"conv(\d?)$", r"bn\1", name).replace("downsample.0", "downsample.1")
    scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + epsilon)
    bias = tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"]
    return {"kernel": kernel, "scale": scale, "bias": bias}
