"""Generates faces from attributes, in several modalities at once. `docs/api.md` is the reference.

>>> model = mmface_jax.load()
>>> model.generate({"Smiling": True}, age=45, count=8)["sketch"]
"""

import importlib
from typing import TYPE_CHECKING

from mmface_jax.errors import Diverged, UserError

# Each name is imported on first use, so that `mmface --help` does not wait for JAX.
_HOMES = {
    "cli.process": ("keep_freed_memory",),
    "config.files": ("load_config",),
    "config.schema": ("GanConfig",),
    "data.batch": ("Batch",),
    "evaluation.comparison": ("compare",),
    "evaluation.evaluate": ("evaluate",),
    "inference.codes": ("Code",),
    "inference.editing": ("find_faces",),
    "inference.model": ("Faces", "Model", "load"),
    "io.images": ("save_png",),
    "methods.att2mface": ("Att2MFace", "Att2MFaceConfig"),
    "methods.base": ("Images", "Loss", "Networks", "Outcome", "Term", "Terms", "Update"),
    "methods.gan": ("Gan",),
    "methods.registry": ("register_method",),
    "methods.styled": ("Styled", "StyledConfig"),
    "pipeline.encoding": ("encode",),
    "pipeline.identities.build": ("identities",),
    "pipeline.training": ("train",),
}

if TYPE_CHECKING:
    from mmface_jax.cli.process import keep_freed_memory
    from mmface_jax.config.files import load_config
    from mmface_jax.config.schema import GanConfig
    from mmface_jax.data.batch import Batch
    from mmface_jax.evaluation.comparison import compare
    from mmface_jax.evaluation.evaluate import evaluate
    from mmface_jax.inference.codes import Code
    from mmface_jax.inference.editing import find_faces
    from mmface_jax.inference.model import Faces, Model, load
    from mmface_jax.io.images import save_png
    from mmface_jax.methods.att2mface import Att2MFace, Att2MFaceConfig
    from mmface_jax.methods.base import Images, Loss, Networks, Outcome, Term, Terms, Update
    from mmface_jax.methods.gan import Gan
    from mmface_jax.methods.registry import register_method
    from mmface_jax.methods.styled import Styled, StyledConfig
    from mmface_jax.pipeline.encoding import encode
    from mmface_jax.pipeline.identities.build import identities
    from mmface_jax.pipeline.training import train

__all__ = [
    "Att2MFace", "Att2MFaceConfig", "Batch", "Code", "Diverged", "Faces", "Gan", "GanConfig",
    "Images", "Loss", "Model", "Networks", "Outcome", "Styled", "StyledConfig", "Term", "Terms",
    "Update", "UserError", "compare", "encode", "evaluate", "find_faces", "identities",
    "keep_freed_memory", "load", "load_config", "register_method", "save_png", "train",
]  # fmt: skip


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"mmface_jax.{home}"), name)
    raise AttributeError(f"module 'mmface_jax' has no attribute '{name}'")
