"""Starting a run from an exported model, whose conditions and modalities need not be the data's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from mmface_jax import modelfile
from mmface_jax.conditions import Schema, fold
from mmface_jax.errors import UserError
from mmface_jax.methods import Gan
from mmface_jax.methods.base import Networks
from mmface_jax.modelfile import ModelFile
from mmface_jax.pipeline.config import differences, override
from mmface_jax.synthesis.loading import located
from mmface_jax.training.state import outline

FOLDER = "start"
"""Where a run keeps its copy of the model."""

_ARCHITECTURE = ("method", "width", "latent_size", "label_scale", "generator_norm")
_HEAD_START = 100


def find_model(text: str | Path) -> ModelFile | None:
    folder = located(text)
    return ModelFile.read(folder) if (folder / modelfile.MANIFEST).is_file() else None


def adopt(config: ConfigDict, model: ModelFile, overrides: Mapping[str, str]) -> None:
    """Gives the config the model's networks. An export has no critic, so a new one starts first."""
    fixed = {key: model.config[key] for key in _ARCHITECTURE}
    fixed["start_resolution"] = model.resolution
    config.update(fixed, resolution=max(config.resolution, model.resolution))
    override(config, overrides)
    if changes := differences(fixed, {key: config[key] for key in fixed}):
        raise UserError(f"Fine-tuning keeps the model's networks: {'; '.join(changes.values())}.")
    if config.resolution < model.resolution:
        raise UserError(f"The model makes {model.resolution} px, so resolution cannot be less.")
    config.critic_head_start = min(_HEAD_START, -(-config.steps // 4))


def require_same(model: ModelFile, earlier: ModelFile | None, workdir: Path) -> None:
    if earlier is None or earlier.fingerprint != model.fingerprint:
        raise UserError(f"{workdir} holds a run with another start. Give --from a new --workdir.")


def starting_weights(model: ModelFile, method: Gan) -> Networks:
    """The model's layers that `method` has too. A new condition begins with no effect."""
    shapes = traverse_util.flatten_dict(outline(method).networks["generator"], sep=".")
    arrays = {}
    for name in shapes.keys() & model.arrays.keys():
        array, layer = model.arrays[name], name.split(".")[1]
        if name.endswith("kernel") and (layer == "mlp" or layer.startswith("style_")):
            array = _for_schema(array, model.domain.schema, method.schema)
        if array.shape == shapes[name].shape:
            arrays[name] = array
    return {"generator": traverse_util.unflatten_dict(arrays, sep=".")}


def _for_schema(kernel: Any, old: Schema, new: Schema) -> np.ndarray:
    """Reorders the last rows of a kernel whose input ends with the conditions."""

    def inputs(schema: Schema) -> list[Any]:
        values = [(group.name, value) for group in schema.groups for value in group.values]
        return [*map(fold, schema.attributes), *values]

    latent = len(kernel) - old.width
    rows = dict(zip(inputs(old), kernel[latent:], strict=True))
    return np.stack([*kernel[:latent], *(rows.get(key, 0 * kernel[0]) for key in inputs(new))])
