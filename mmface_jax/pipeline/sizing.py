"""Chooses a run's `resolution` and `steps` for the machine, where its config leaves them at 0."""

from collections.abc import Mapping

import jax

from mmface_jax.config.parse import Values
from mmface_jax.pipeline import dataset

_CPU = {"resolution": 64, "steps": 18_000}
_ACCELERATOR = {"resolution": 256, "steps": 120_000}


def sized(values: Values, flags: Mapping[str, str], earlier: Values) -> Values:
    """An `earlier` run's choices stand, so that the same command resumes it on any machine."""
    open_keys = [key for key in _CPU if values.get(key) == 0]
    if not open_keys or earlier:
        return values | {key: earlier[key] for key in open_keys}
    chosen = dict(_CPU if jax.default_backend() == "cpu" else _ACCELERATOR)
    path = flags.get("data.path", str(values["data.path"]))
    if path and (data := dataset.open_prepared(path)):
        chosen["resolution"] = min(chosen["resolution"], data.resolution)
    return values | {key: chosen[key] for key in open_keys}
