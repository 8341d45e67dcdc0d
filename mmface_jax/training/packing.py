"""Packs a state's small arrays into one vector per type.

Every bias, moment and step counter that a step writes would otherwise cost an accelerator a kernel
launch of its own. Packed, XLA updates all of them in a few kernels.
"""

import collections
from collections.abc import Callable

import jax
from jax.flatten_util import ravel_pytree

from mmface_jax.training.state import TrainState

Packed = dict[str, jax.Array]
_SMALL = 8192


def pack(state: TrainState) -> tuple[Packed, Callable[[Packed], TrainState]]:
    """The packed state, and the function that unpacks any state of the same shapes."""
    leaves, structure = jax.tree.flatten(state)
    groups: dict[str, dict[int, jax.Array]] = collections.defaultdict(dict)
    for index, leaf in enumerate(leaves):
        groups[leaf.dtype.name if leaf.size <= _SMALL else str(index)][index] = leaf
    packed, unravel = {}, {}
    for name, group in groups.items():
        if name.isdecimal():
            packed[name] = group[int(name)]
        else:
            packed[name], unravel[name] = ravel_pytree(group)

    def unpack(packed: Packed) -> TrainState:
        arrays = {int(name): array for name, array in packed.items() if name not in unravel}
        for name, split in unravel.items():
            arrays |= split(packed[name])
        whole: TrainState = jax.tree.unflatten(structure, (arrays[i] for i in range(len(arrays))))
        return whole

    return packed, unpack
