"""Running, in JAX, the few ONNX operators that SFace uses. Activations are kept channels-last."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from mmface_jax.errors import UserError


def _dequantise(values: Any, scale: Any, zero: Any, axis: int, block_size: int) -> np.ndarray:
    blocks = np.arange(values.shape[axis]) // block_size
    return (values.astype(np.float32) - zero.take(blocks, axis)) * scale.take(blocks, axis)


def _conv(x: Any, kernel: Any, strides: list[int], group: int, **_: Any) -> Any:
    size, stride = kernel.shape[-1], strides[0]
    x = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    if size == stride == 1:
        return x @ kernel[:, :, 0, 0].T
    if group == 1:
        return jax.lax.conv_general_dilated(
            x, kernel, strides, "VALID", dimension_numbers=("NHWC", "OIHW", "NHWC")
        )
    # Shifted products run about twice as fast as XLA's grouped convolution.
    span = x.shape[1] - size + 1
    return sum(
        x[:, i : i + span : stride, j : j + span : stride] * kernel[:, 0, i, j]
        for i, j in np.ndindex(size, size)
    )


def _batch_norm(x: Any, gain: Any, bias: Any, mean: Any, var: Any, epsilon: float, **_: Any) -> Any:
    return (x - mean) * (gain * jax.lax.rsqrt(var + epsilon)) + bias


_ON_WEIGHTS: dict[str, Callable[..., Any]] = {
    "Constant": lambda **_: np.zeros(()),  # Only a dropout rate, which inference ignores.
    "DequantizeLinear": _dequantise,
    "Reshape": lambda x, shape: x.reshape(shape),
}
_ON_IMAGES: dict[str, Callable[..., Any]] = {
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "Dropout": lambda x, *_, **__: x,
    "Flatten": lambda x, **_: x.transpose(0, 3, 1, 2).reshape(len(x), -1),
    "Gemm": lambda x, weight, bias, **_: x @ weight.T + bias,
    "Mul": jnp.multiply,
    "PRelu": lambda x, slope: jnp.where(x > 0, x, x * slope.ravel()),
    "Sub": jnp.subtract,
}


class _Node(NamedTuple):
    operator: Callable[..., Any]
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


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
            elif operator := _ON_IMAGES.get(node.op_type):
                nodes.append(_Node(operator, tuple(node.input), node.output[0], attributes))
            else:
                raise wrong
        if not nodes:
            raise wrong
        used = {name for node in nodes for name in node.inputs}
        return cls(tuple(nodes), {name: known[name] for name in used & known.keys()})

    def apply(self, weights: dict[str, Any], images: jax.Array) -> jax.Array:
        values = {**weights, self.nodes[0].inputs[0]: images}
        for operator, inputs, output, attributes in self.nodes:
            values[output] = operator(*(values[name] for name in inputs), **attributes)
        return values[output]
