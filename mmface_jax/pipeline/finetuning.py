"""Starting a run from an exported model, whose conditions and modalities need not be the data's."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from mmface_jax.config.names import fold
from mmface_jax.data.conditions import Schema
from mmface_jax.errors import UserError
from mmface_jax.inference.loading import load, located
from mmface_jax.methods import METHODS, Gan
from mmface_jax.methods.base import Networks
from mmface_jax.pipeline.config import differences, override
from mmface_jax.runs import modelfile
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run
from mmface_jax.training.state import outline

FOLDER = "start"
"""Where a run keeps its copy of the model."""

_ARCHITECTURE = (
    "method",
    "width",
    "latent_size",
    "label_scale",
    "generator_norm",
    "translator_width",
)
_HEAD_START = 100


def find_start(text: str | Path, config: ConfigDict | None) -> ModelFile | None:
    """The model that `--from` means, or None if it means a run to branch."""
    run, model = Run.parse(text)[0], find_model(text)
    if not (model or run.exists):
        raise UserError(f"{text} is not a run, an exported model or `bundled`. Check --from.")
    return load(text).file if run.exists and config and _is_source(config, run.config) else model


def find_model(text: str | Path) -> ModelFile | None:
    folder = Run.parse(located(text))[0].folder
    return ModelFile.read(folder) if (folder / modelfile.MANIFEST).is_file() else None


def adopt(config: ConfigDict, model: ModelFile, overrides: Mapping[str, str]) -> None:
    """Gives the config the model's networks. An export has no critic, so a new one starts first."""
    fixed = {key: model.config[key] for key in _ARCHITECTURE if key in model.config}
    if _is_source(config, model.config):
        _adopt_source(config, model, fixed)
    fixed["start_resolution"] = model.resolution
    if not METHODS.get(fixed.get("method", config.method), Gan).grows:
        fixed["resolution"] = model.resolution
    config.update({"resolution": max(config.resolution, model.resolution), **fixed})
    override(config, overrides)
    if changes := differences(fixed, {key: config[key] for key in fixed}):
        raise UserError(f"--from keeps the model's networks: {'; '.join(changes.values())}.")
    if config.resolution < model.resolution:
        raise UserError(f"The model makes {model.resolution} px, so resolution cannot be less.")
    config.critic_head_start = min(_HEAD_START, -(-config.steps // 4))


def _is_source(config: Any, earlier: Mapping[str, Any]) -> bool:
    """Whether `config` is to translate an earlier model's faces, not to carry on training it."""
    method = METHODS.get(config["method"])
    return bool(method and method.translates) and earlier["method"] != config["method"]


def _adopt_source(config: ConfigDict, model: ModelFile, fixed: dict[str, Any]) -> None:
    if (method := fixed.pop("method")) != "att2mface":
        raise UserError(
            f"The {config.method} method needs an att2mface model, and this one is {method}. "
            "Train one with --config=base or one of the paper's, such as celeba_hq."
        )
    if model.alpha < 1 or model.config["learned_fade"]:
        raise UserError(f"The {config.method} method needs a model that has fully faded in.")
    fixed.pop("translator_width", None)
    config.data.attributes = ",".join(model.domain.schema.attributes) or "none"
    config.data.age = bool(model.domain.schema.groups)


def require_same(model: ModelFile, earlier: ModelFile | None, run: Run) -> None:
    if earlier is None or earlier.fingerprint != model.fingerprint:
        raise UserError(f"{run} holds a run with another start. Give --from a new --workdir.")


def starting_weights(model: ModelFile, method: Gan) -> Networks:
    """The model's layers that `method` has too. A new condition begins with no effect."""
    shapes = traverse_util.flatten_dict(outline(method).networks["generator"], sep=".")
    arrays, given = {}, model.arrays
    if _is_source(method.config, model.config):
        given = {name.replace(".", ".source.", 1): array for name, array in given.items()}
    for name in shapes.keys() & given.keys():
        array, layer = given[name], name.split(".")[1]
        if name.endswith("kernel") and re.fullmatch(r"mlp|style_\d+.", layer):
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
