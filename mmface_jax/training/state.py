"""Everything that training changes, and how it grows from stage to stage."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import jax
import numpy as np
import optax

from mmface_jax.data.batch import Array
from mmface_jax.methods.base import Method, Networks
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import Variables, to_arrays
from mmface_jax.runs.checkpoints import Arrays


class TrainState(NamedTuple):
    """With the config and the data, this decides the rest of a run.

    Attributes:
        step: The number of steps taken.
        networks: Each network's variables.
        optimisers: Per network, an optimiser state for each layer. A layer that is added late
            then starts its own bias correction. With a shared count, Adam's first steps on it
            would be ten times too long.
        ema: The exponential moving average of the method's product.
    """

    step: Array
    networks: Networks
    optimisers: dict[str, dict[str, optax.OptState]]
    ema: Variables


def _initial_state(method: Method, key: jax.Array) -> TrainState:
    networks = method.init(key)
    optimisers = {
        update.network: {
            name: update.optimiser.init(layer)
            for name, layer in networks[update.network]["params"].items()
        }
        for update in method.updates
    }
    return TrainState(np.zeros((), np.int32), networks, optimisers, networks[method.product])


def _name(path: jax.tree_util.KeyPath[object]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flatten(state: TrainState) -> dict[str, Array]:
    """The state's arrays under names such as "networks.critic.params.conv_4.kernel"."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def starting_arrays(method: Method, networks: Networks) -> Arrays:
    """Some of a method's variables, under the names that `grow` takes."""
    return to_arrays({"networks": networks, "ema": networks.get(method.product, {})})


def abstract_state(method: Method) -> TrainState:
    """The state's shapes and types, without computing it."""
    return cast(TrainState, jax.eval_shape(lambda: _initial_state(method, jax.random.key(0))))


def grow(method: Method, seed: int, arrays: Mapping[str, Array]) -> TrainState:
    """The method's state, taken from `arrays` where they have it and otherwise initialised.

    With no arrays that is a fresh start, with the previous stage's it is growth, and with this
    stage's it is a restore.
    """

    def initialise(seed: jax.Array) -> dict[str, Array]:
        fresh = flatten(_initial_state(method, jax.random.key(seed)))
        return {name: array for name, array in fresh.items() if name not in arrays}

    shapes, whole = abstract_state(method), dict(arrays)
    if flatten(shapes).keys() - arrays.keys():
        whole |= runtime.jit(initialise)(jax.device_put(np.uint32(seed)))
    return cast(TrainState, jax.tree.map_with_path(lambda path, _: whole[_name(path)], shapes))
