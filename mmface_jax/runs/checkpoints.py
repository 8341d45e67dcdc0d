"""Saved states, through Orbax. Each is a flat set of named arrays, free of any device layout."""

import logging
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from mmface_jax.errors import UserError

KEEP_LATEST = 3


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and not needed for an exported model.

    logging.getLogger("absl").setLevel(logging.ERROR)
    alone = ocp.options.MultiprocessingOptions(0, {0})  # The other hosts take no part.
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


class Checkpoints:
    """A folder with one sub-folder per saved step. Orbax names it only once it is complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def path(self, step: int) -> Path:
        return self.folder / str(step)

    def restore(self, step: int) -> dict[str, np.ndarray]:
        with _checkpointer() as reader:
            try:
                return {name: np.asarray(a) for name, a in reader.restore(self.path(step)).items()}
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                raise UserError(
                    f"{self.path(step)} cannot be read ({repr(error)[:200]}). Copy it again, or "
                    "remove it to fall back on an earlier checkpoint."
                ) from error

    def save(self, step: int, arrays: dict[str, np.ndarray]) -> None:
        with _checkpointer() as writer:
            writer.save(self.path(step), arrays)

    def prune(self, keep: Collection[int]) -> None:
        """Removes all but the latest few and `keep`, and whatever a kill left half done."""
        for step in self.steps()[:-KEEP_LATEST]:
            if step not in keep:
                self.path(step).rename(self.folder / f"{step}.removed")
        for pattern in ("*.removed", "*.orbax-checkpoint-tmp*"):
            for path in self.folder.glob(pattern):
                shutil.rmtree(path)
