"""Runs the few ONNX operators that SFace uses in JAX, with channels-last activations."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mmface_jax.errors import UserError
from mmface_jax.nn.convolution import convolve, depthwise


def _dequantise(
    values: np.ndarray, scale: np.ndarray, zero: np.ndarray, axis: int, block_size: int
) -> np.ndarray:
    blocks = np.arange(values.shape[axis]) // block_size
    return np.asarray(
        (values.astype(np.float32) - zero.take(blocks, axis)) * scale.take(blocks, axis)
    )


def _conv(
    x: jax.Array, kernel: jax.Array, strides: list[int], group: int, **_: object
) -> jax.Array:
    if group > 1:
        return depthwise(x, kernel, strides[0])
    return x @ kernel[0, 0] if len(kernel) == 1 else convolve(x, kernel)


def _gemm(x: jax.Array, weight: jax.Array, bias: jax.Array, **_: object) -> jax.Array:
    # For a lone row, XLA would transpose all the weights in each gradient.
    return (jnp.pad(x, ((0, 1), (0, 0))) @ weight.T)[:-1] + bias


def _batch_norm(
    x: jax.Array,
    gain: jax.Array,
    bias: jax.Array,
    mean: jax.Array,
    var: jax.Array,
    epsilon: float,
    **_: object,
) -> jax.Array:
    return (x - mean) * (gain * jax.lax.rsqrt(var + epsilon)) + bias


_ON_WEIGHTS: dict[str, Callable[..., np.ndarray]] = {
    "Constant": lambda **_: np.zeros(()),  # Only a dropout rate, which inference ignores.
    "DequantizeLinear": _dequantise,
    "Reshape": lambda x, shape: x.reshape(shape),
}
_ON_IMAGES: dict[str, Callable[..., jax.Array]] = {
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "Dropout": lambda x, *_, **__: x,
    "Flatten": lambda x, **_: x.transpose(0, 3, 1, 2).reshape(len(x), -1),
    "Gemm": _gemm,
    "Mul": jnp.multiply,
    "PRelu": lambda x, slope: jnp.where(x > 0, x, x * slope.ravel()),
    "Sub": jnp.subtract,
}


class _Node(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, object]


@dataclasses.dataclass(frozen=True)
class Graph:
    nodes: tuple[_Node, ...]
    weights: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: Path) -> Self:
        import onnx  # Slow to import.
        from google.protobuf.message import DecodeError

        wrong = UserError(f"{path} is not an SFace model. Download it again.")
        try:
            graph = onnx.load(path).graph
        except DecodeError:
            raise wrong from None
        known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        nodes = []
        for node in graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            if fold := _ON_WEIGHTS.get(node.op_type):
                known[node.output[0]] = fold(*(known[name] for name in node.input), **attributes)
            elif node.op_type in _ON_IMAGES:
                if node.op_type == "Conv":
                    known[node.input[1]] = known[node.input[1]].transpose(2, 3, 1, 0).copy()
                nodes.append(_Node(node.op_type, tuple(node.input), node.output[0], attributes))
            else:
                raise wrong
        if not nodes:
            raise wrong
        used = {name for node in nodes for name in node.inputs}
        return cls(tuple(nodes), {name: known[name] for name in used & known.keys()})

    def apply(self, weights: Mapping[str, jax.Array], images: jax.Array) -> jax.Array:
        values = {**weights, self.nodes[0].inputs[0]: images}
        for kind, inputs, output, attributes in self.nodes:
            values[output] = _ON_IMAGES[kind](*(values[name] for name in inputs), **attributes)
        return values[output]
