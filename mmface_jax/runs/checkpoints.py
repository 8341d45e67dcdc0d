"""Orbax checkpoints. Each is a flat set of named arrays, free of any device layout."""

import contextlib
import dataclasses
import errno
import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

import numpy as np

from mmface_jax.io import files

if TYPE_CHECKING:
    from orbax.checkpoint.checkpoint_manager import CheckpointInfo

Arrays = dict[str, np.ndarray]
"""A training state on the host, under names such as "networks.critic.params.conv_4.kernel"."""

Chooser = Callable[[Collection[int]], Collection[int]]
"""Chooses among the saved steps."""

KEEP_LATEST = 3
_TRASH = ".removed"


def _orbax() -> ModuleType:
    import orbax.checkpoint  # Slow to import, and not needed for an exported model.

    logging.getLogger("absl").setLevel(logging.CRITICAL)
    return cast(ModuleType, orbax.checkpoint)


def _one_host() -> object:
    """Only host 0 reads and writes checkpoints, so Orbax must not wait for the others."""
    return _orbax().options.MultiprocessingOptions(0, {0})


@dataclasses.dataclass
class _Best:
    """A preservation policy. Orbax's `BestN` cannot keep one checkpoint for each stage."""

    choose: Chooser

    def should_preserve(self, checkpoints: Sequence["CheckpointInfo"], **_: object) -> list[bool]:
        best = self.choose({checkpoint.step for checkpoint in checkpoints})
        return [checkpoint.step in best for checkpoint in checkpoints]


class Checkpoints:
    """A folder with one sub-folder per saved step, which gets its name only once it is complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def path(self, step: int) -> Path:
        return self.folder / str(step)

    def restore(self, step: int) -> Arrays:
        ocp, path = _orbax(), self.path(step)
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_one_host())
        with (
            ocp.Checkpointer(handler, multiprocessing_options=_one_host()) as reader,
            files.reading(path, "Copy it again, or remove it to use an earlier checkpoint."),
        ):
            # Format 1 has no "default" item, and calls the EMA "average".
            stored = reader.restore(path / "default" if (path / "default").exists() else path)
            return {re.sub(r"^average\.", "ema.", k): np.asarray(v) for k, v in stored.items()}

    @contextlib.contextmanager
    def saving(
        self, milestones: Collection[int], best: Chooser
    ) -> Iterator[Callable[[int, Arrays], None]]:
        """Yields a function that saves a step, and only then prunes the others.

        The latest few checkpoints are kept, and so are the `milestones` and the `best`.
        """
        ocp = _orbax()
        policies = ocp.checkpoint_managers
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(
                [policies.LatestN(KEEP_LATEST), policies.CustomSteps(milestones), _Best(best)]
            ),
            todelete_subdir=_TRASH,  # A kill must not leave half a checkpoint under a step's name.
            enable_async_checkpointing=False,  # The caller saves and uploads on one thread.
            multiprocessing_options=_one_host(),
            create=False,
            save_root_metadata=False,
            lightweight_initialize=True,
        )

        def save(step: int, arrays: Arrays) -> None:
            try:
                manager.save(step, args=ocp.args.PyTreeSave(arrays), force=True)
            except (OSError, ValueError) as error:  # TensorStore raises ValueError.
                causes = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
                cause = next((text for text in causes if text in str(error)), str(error)[:160])
                raise files.unwritable(self.path(step), cause) from error
            finally:
                self._remove_leftovers()

        with files.writing(self.folder):
            self.folder.mkdir(exist_ok=True)
        self._remove_leftovers()
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_one_host())
        with ocp.CheckpointManager(self.folder, options=options, item_handlers=handler) as manager:
            yield save

    def _remove_leftovers(self) -> None:
        for pattern in (f"*{_TRASH}", "*.orbax-checkpoint-tmp*"):
            for path in self.folder.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)
