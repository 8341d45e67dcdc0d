"""Flax variables, as nested dictionaries and under the dotted names that files store."""

from collections.abc import Mapping
from typing import Any, cast

import jax
import numpy as np
from flax import traverse_util

Params = dict[str, Any]
"""Arrays by layer and then by name, nested to any depth."""

Variables = dict[str, Params]
"""One network's collections: "params", and any mutable state such as "batch_stats"."""


def to_arrays(variables: Mapping[str, object], separator: str = ".") -> dict[str, np.ndarray]:
    """Copies nested arrays to the host, under names such as "params.mlp.kernel"."""
    nested = jax.device_get(dict(variables))
    return cast(dict[str, np.ndarray], traverse_util.flatten_dict(nested, sep=separator))


def to_variables(arrays: Mapping[str, np.ndarray], separator: str = ".") -> Variables:
    """The inverse of `to_arrays`."""
    return cast(Variables, traverse_util.unflatten_dict(dict(arrays), sep=separator))
