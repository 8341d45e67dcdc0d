"""Everything that training changes, and how it grows from stage to stage."""

from typing import Any, NamedTuple

import jax
import numpy as np

from mmface_jax.methods.base import Method, Networks, Variables
from mmface_jax.nn import runtime

Arrays = dict[str, np.ndarray]
"""A state on the host, by the names that `flatten` gives."""


class TrainState(NamedTuple):
    """With the config and the data, this decides the rest of a run.

    Attributes:
        step: The number of steps taken.
        networks: Each network's variables.
        optimisers: Per network, a state for each layer. A layer that is added late so starts
            its own bias correction; with a shared count, Adam's first steps on it would be ten
            times too long.
        average: The running average of the method's product.
    """

    step: Any
    networks: Networks
    optimisers: dict[str, dict[str, Any]]
    average: Variables


def _initial_state(method: Method, key: jax.Array) -> TrainState:
    networks = method.init(key)
    optimisers = {
        update.network: {
            name: update.optimiser.init(layer)
            for name, layer in networks[update.network]["params"].items()
        }
        for update in method.updates
    }
    return TrainState(np.int32(0), networks, optimisers, networks[method.product])


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flatten(state: TrainState) -> dict[str, Any]:
    """The state's arrays under names such as "networks.critic.params.conv_4.kernel"."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def starting_arrays(method: Method, networks: Networks) -> dict[str, Any]:
    """Some of a method's weights, named as `grow` takes them."""
    return flatten(TrainState(None, networks, {}, networks.get(method.product, {})))


def outline(method: Method) -> TrainState:
    """The state's shapes and types, without computing it."""
    return jax.eval_shape(lambda: _initial_state(method, jax.random.key(0)))


def grow(method: Method, seed: int, arrays: dict[str, Any]) -> TrainState:
    """The method's state: taken from `arrays` where they have it, and otherwise new.

    With no arrays that is a fresh start, with the previous stage's it is growth, and with this
    stage's it is a restore.
    """

    def missing(seed: jax.Array) -> dict[str, jax.Array]:
        fresh = flatten(_initial_state(method, jax.random.key(seed)))
        return {name: array for name, array in fresh.items() if name not in arrays}

    shapes = outline(method)
    if flatten(shapes).keys() - arrays.keys():
        arrays = {**arrays, **runtime.jit(missing)(np.uint32(seed))}
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], shapes)
