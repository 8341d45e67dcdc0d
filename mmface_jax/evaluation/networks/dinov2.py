"""DINOv2's small vision transformer (Oquab et al., arXiv:2304.07193), up to its class token."""

from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from mmface_jax.io.weights import Weights
from mmface_jax.nn.pretrained import imagenet_input, tensors_in
from mmface_jax.nn.variables import Params

WEIGHTS = Weights(
    "facebook/dinov2-small",
    "model.safetensors",
    ("dinov2-small.safetensors",),
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
)
SIZE = 112
_PATCH, _WIDTH, _HEADS, _DEPTH = 14, 384, 6, 12
_TRAINED_GRID = 37


def read_weights(path: Path, size: int = SIZE) -> Params:
    """The parameters for images of `size` px, which must be a multiple of 14."""
    with tensors_in(path, "DINOv2-small") as tensors:

        def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
            return tensors[f"{name}.weight"].T, tensors[f"{name}.bias"]

        def scaled(name: str, scale: str) -> tuple[np.ndarray, ...]:
            return tuple(array * tensors[f"{scale}.lambda1"] for array in pair(name))

        def block(name: str) -> Params:
            return {
                **{key: pair(f"{name}.{key}") for key in ("norm1", "norm2", "mlp.fc1")},
                **{k: pair(f"{name}.attention.attention.{k}") for k in ("query", "key", "value")},
                "output": scaled(f"{name}.attention.output.dense", f"{name}.layer_scale1"),
                "mlp.fc2": scaled(f"{name}.mlp.fc2", f"{name}.layer_scale2"),
            }

        kernel, bias = pair("embeddings.patch_embeddings.projection")
        positions = tensors["embeddings.position_embeddings"].reshape(-1, _WIDTH)
        return {
            "patches": (kernel.swapaxes(0, 1).reshape(-1, _WIDTH), bias),
            "positions": _resampling(size // _PATCH) @ positions[1:],
            "class": tensors["embeddings.cls_token"] + positions[0],
            "blocks": [block(f"encoder.layer.{index}") for index in range(_DEPTH)],
            "norm": pair("layernorm"),
        }


def _resampling(side: int) -> np.ndarray:
    """The matrix of PyTorch's bicubic resize of the position grid. JAX's cubic is another one."""
    identity = np.eye(_TRAINED_GRID, dtype=np.float32)
    rows = cv2.resize(identity, (_TRAINED_GRID, side), interpolation=cv2.INTER_CUBIC)
    return np.kron(rows, rows)


def class_token(params: Params, images: jax.Array) -> jax.Array:
    """[n, size, size, channels] from 0 to 255, to [n, 384]."""
    count, side = len(images), images.shape[1] // _PATCH
    patches = imagenet_input(images).reshape(count, side, _PATCH, side, -1).swapaxes(2, 3)
    x = _dense(patches.reshape(count, side * side, -1), *params["patches"]) + params["positions"]
    x = jnp.concatenate([params["class"].repeat(count, 0), x], 1)
    for block in params["blocks"]:
        tokens = _norm(x, *block["norm1"])
        if block is params["blocks"][-1]:  # Nothing reads the last block's other tokens.
            x = x[:, :1]
        x += _attention(block, tokens[:, : x.shape[1]], tokens)
        hidden = _dense(_norm(x, *block["norm2"]), *block["mlp.fc1"])
        x += _dense(_gelu(hidden), *block["mlp.fc2"])
    return _norm(x[:, 0], *params["norm"])


def _gelu(x: jax.Array) -> jax.Array:
    return x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2


def _dense(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
    return x @ kernel + bias


def _norm(x: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, epsilon=1e-6) * gain + bias


def _attention(block: Params, asking: jax.Array, tokens: jax.Array) -> jax.Array:
    query, key, value = (
        _dense(x, *block[name]).reshape(*x.shape[:2], _HEADS, -1).swapaxes(1, 2)
        for name, x in (("query", asking), ("key", tokens), ("value", tokens))
    )
    shares = jax.nn.softmax(query @ key.mT * query.shape[-1] ** -0.5)
    return _dense((shares @ value).swapaxes(1, 2).reshape(asking.shape), *block["output"])
