"""The identity search's objective in PyTorch: the styled generator, the reframing and SFace.

It has what a competent user would add: channels-last, folded batch normalisation, frozen weights.
"""

from collections.abc import Callable

import jax
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmface_jax import Model
from mmface_jax.faces import recognise

Network = Callable[..., Tensor]


def tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(np.array(array, np.float32))


def filters(kernel: np.ndarray) -> Tensor:
    return tensor(kernel).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


def generator(model: Model) -> Network:
    layers = {}
    for name, layer in jax.device_get(model.variables["params"]).items():
        gain = 0.5 if name.startswith("style") else 1 if name.startswith("stretch") else 2**0.5
        kernel = layer["kernel"] * gain / np.sqrt(layer["kernel"][..., 0].size)
        weight = filters(kernel) if kernel.ndim == 4 else tensor(kernel.T)
        layers[name] = weight, tensor(layer["bias"])

    def activate(x: Tensor) -> Tensor:
        x = F.leaky_relu(x, 0.2)
        return x * torch.rsqrt((x * x).mean(1, keepdim=True) + 1e-8)

    def paint(latent: Tensor, labels: Tensor) -> Tensor:
        code = torch.cat([latent, labels], 1)
        x = activate(F.linear(code, *layers["mlp"]).view(len(code), 4, 4, -1).permute(0, 3, 1, 2))
        for name in (f"{size}{half}" for size in (8, 16, 32, 64, 128, 256) for half in "ab"):
            if f"conv_{name}" in layers:
                x = x * (1 + F.linear(code, *layers[f"style_{name}"]))[..., None, None]
                x = F.interpolate(x, scale_factor=2) if name.endswith("a") else x
                x = activate(F.conv2d(x, *layers[f"conv_{name}"], padding=1))
        weight, bias = layers[f"stretch_out_{model.resolution}_visible"]
        return F.conv2d(x, weight[..., None, None], bias)

    return paint


def recogniser(template: np.ndarray, size: int) -> Network:
    graph = recognise.shared().graph
    steps: list[list] = []
    for node in graph.nodes:
        values = [graph.weights.get(name) for name in node.inputs[1:]]
        if node.kind == "BatchNormalization":
            scale = values[0] / np.sqrt(values[3] + node.attributes["epsilon"])
            bias = tensor(values[1] - values[2] * scale)
            if steps[-1][0] == "Conv":
                steps[-1][1] = filters(steps[-1][1] * scale), bias, *steps[-1][2]
                continue
            values = [tensor(scale), bias]
        if node.kind == "Conv":
            options = node.attributes["strides"], len(values[0]) // 2, 1, node.attributes["group"]
            steps.append([node.kind, values[0], options])
        elif node.kind != "Dropout":
            steps.append([node.kind, [tensor(value).squeeze() for value in values]])
    operators = {
        "Sub": torch.sub, "Mul": torch.mul, "Conv": F.conv2d, "PRelu": F.prelu, "Gemm": F.linear,
        "Flatten": lambda x: x.flatten(1),
        "BatchNormalization": lambda x, a, b: (x.movedim(1, -1) * a + b).movedim(-1, 1),
    }  # fmt: skip
    # The reframing is linear along each axis, so its two matrices can be read off.
    lines = np.eye(size, dtype=np.float32)[:, :, None, None] * np.ones((size, 1), np.float32)
    rows = tensor(recognise.reframe(lines, template)[:, :, 56, 0].T)
    columns = tensor(recognise.reframe(lines.swapaxes(1, 2), template)[:, 56, :, 0])

    def embed(faces: Tensor) -> Tensor:
        x = (rows @ ((faces + 1) * 127.5) @ columns).contiguous(memory_format=torch.channels_last)
        for kind, values, *_ in steps:
            x = operators[kind](x, *values)
        return F.normalize(x)

    return embed
