"""Starts a run from an exported model, whose conditions and modalities need not be the data's."""

import logging
import typing
from collections.abc import Hashable, Mapping

import jax
import numpy as np

from mmface_jax.config import parse
from mmface_jax.config.schema import ARCHITECTURE, GanConfig
from mmface_jax.data.conditions import AGE
from mmface_jax.errors import UserError
from mmface_jax.methods.base import Networks
from mmface_jax.methods.gan import Gan
from mmface_jax.methods.registry import METHODS, parse_config
from mmface_jax.nn.variables import to_variables
from mmface_jax.pipeline.request import Request
from mmface_jax.runs import modelfile
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run

log = logging.getLogger(__name__)

FOLDER = "start"
"""Where a run keeps its copy of the model."""

_HEAD_START = 100


def stored_model(run: Run) -> ModelFile | None:
    folder = run.folder / FOLDER
    return ModelFile.read(folder) if (folder / modelfile.MANIFEST).is_file() else None


def translates(values: Mapping[str, object], earlier: Mapping[str, object]) -> bool:
    """Whether a config is to translate an earlier model's faces, not to carry on training it."""
    method = METHODS.get(str(values.get("method")))
    return bool(method and method.translates) and earlier["method"] != values["method"]


def adopt(values: parse.Values, model: ModelFile, request: Request) -> parse.Values:
    """Gives config values the model's networks, and refuses flags that would change those."""
    config, values = parse_config(model.config), dict(values)
    theirs, hints = parse.flat(config), parse.keys_of(type(config))
    fixed = {key: theirs[key] for key in hints if ARCHITECTURE in typing.get_args(hints[key])}
    if translates(values, theirs):
        values |= _source_conditions(model, str(values["method"]))
    elif not issubclass(METHODS.get(str(values["method"]), Gan), METHODS[config.method]):
        # The config's recipe is for another method. Its learning rate could be ten times too high.
        recipe = {*hints.keys() - parse.keys_of(GanConfig).keys(), "learning_rate"}
        values |= {key: theirs[key] for key in recipe - request.edited}
        fixed |= {"method": config.method, "method_source": config.method_source}
    fixed["start_resolution"] = model.resolution
    if not METHODS[str((values | fixed)["method"])].grows:
        fixed["resolution"] = model.resolution
    size = max(typing.cast(int, values["resolution"]), model.resolution)
    values = request.apply_flags(values | {"resolution": size} | fixed)
    if changes := parse.differences(fixed, {key: values[key] for key in fixed}):
        raise UserError(f"--from keeps the model's networks: {'; '.join(changes.values())}.")
    if typing.cast(int, values["resolution"]) < model.resolution:
        raise UserError(f"The model makes {model.resolution} px, so resolution cannot be less.")
    # An export has no discriminator, so a new one trains alone at first.
    head_start = min(_HEAD_START, -(-parse.build(GanConfig, values).steps // 4))
    return values | {"critic_head_start": head_start}


def _source_conditions(model: ModelFile, name: str) -> parse.Values:
    if (method := model.config["method"]) != "att2mface":
        raise UserError(
            f"The {name} method needs an att2mface model, and this one is {method}. "
            "Train one with --config=base or one of the paper's, such as celeba_hq."
        )
    if model.alpha < 1 or model.config["learned_fade"]:
        raise UserError(f"The {name} method needs a model that has fully faded in.")
    schema = model.domain.schema
    return {
        "data.attributes": schema.option,
        "data.age": AGE in schema.groups,
    }


def starting_weights(model: ModelFile, method: Gan) -> Networks:
    """The model's layers that `method` has too. A new condition begins with no effect."""
    variables = jax.eval_shape(method.generator.init, jax.random.key(0), *method.blank_inputs())
    shapes = {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf.shape
        for path, leaf in jax.tree.leaves_with_path(variables)
    }
    given, arrays = model.arrays, {}
    if is_source := translates(parse.flat(method.config), model.config):
        given = {name.replace(".", ".source.", 1): array for name, array in given.items()}
    for name in shapes.keys() & given.keys():
        array, layer = given[name], name.split(".")[1]
        if name.endswith("kernel"):
            old, new = (method.label_inputs(layer, d) for d in (model.domain, method.domain))
            array = _with_inputs(array, old, new)
        if array.shape == shapes[name]:
            arrays[name] = array
    fresh = {name.split(".")[1] for name in shapes.keys() - arrays.keys() if "params." in name}
    if fresh and not is_source:
        log.warning(
            "The model has nothing that fits these layers, so they start from random weights: "
            "%s. A modality needs the model's name and number of channels to keep its layers.",
            ", ".join(sorted(fresh)),
        )
    return {"generator": to_variables(arrays)}


def _with_inputs(kernel: np.ndarray, old: list[Hashable], new: list[Hashable]) -> np.ndarray:
    """Reorders a kernel's last inputs, from the `old` names to the `new`."""
    inputs = np.moveaxis(kernel, -2, 0)
    others = len(inputs) - len(old)
    named = dict(zip(old, inputs[others:], strict=True))
    return np.stack([*inputs[:others], *(named.get(key, 0 * inputs[0]) for key in new)], -2)
