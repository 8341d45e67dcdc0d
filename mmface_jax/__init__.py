"""Faces from attributes, in several modalities at once.

>>> model = mmface_jax.load()
>>> model.generate({"Smiling": True}, age=45, count=8)["sketch"]
"""

import importlib
from typing import TYPE_CHECKING, Any

from mmface_jax.errors import Diverged, UserError

if TYPE_CHECKING:
    from mmface_jax.evaluation.evaluate import evaluate
    from mmface_jax.inference.editing import find_faces
    from mmface_jax.inference.loading import load
    from mmface_jax.inference.model import Model
    from mmface_jax.io.images import save_png
    from mmface_jax.pipeline.config import load_config
    from mmface_jax.pipeline.training import train

__all__ = [
    "Diverged",
    "Model",
    "UserError",
    "evaluate",
    "find_faces",
    "load",
    "load_config",
    "save_png",
    "train",
]

# Imported on first use, so that `mmface --help` does not wait for JAX.
_HOMES = {
    "Model": "inference.model",
    "evaluate": "evaluation.evaluate",
    "find_faces": "inference.editing",
    "save_png": "io.images",
    "load": "inference.loading",
    "load_config": "pipeline.config",
    "train": "pipeline.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mmface_jax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"mmface_jax.{_HOMES[name]}"), name)
