"""What training leaves in the run's folder. Only the leading host has a keeper."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from mmface_jax.runs import history, schedule
from mmface_jax.runs.run import Run
from mmface_jax.training.state import Arrays


class Keeper(contextlib.ExitStack):
    """Logs figures and saves states, for a run that has taken `step` steps."""

    def __init__(self, run: Run, config: Mapping[str, Any], step: int) -> None:
        super().__init__()
        self._run, self._checkpoints = run, run.checkpoints
        self._milestones = schedule.milestones(config)
        self._history = self.enter_context(
            history.History(run.metrics, run.folder / "tensorboard", step)
        )
        self._background = self.enter_context(ThreadPoolExecutor(1))
        self._saving: Future[None] | None = None
        self.callback(self._prune)
        self._prune()

    def log(self, figures: history.Record) -> None:
        self._history.append(figures)

    def save(self, step: int, arrays: Arrays) -> None:
        """Starts writing in the background, once the previous save is done."""

        def write() -> None:
            self._checkpoints.save(step, arrays)
            self._run.publish()

        self._prune()
        self._saving = self._background.submit(write)

    def _prune(self) -> None:
        if self._saving:
            self._saving.result()
        best = history.best_steps(self._history.records).values()
        self._checkpoints.prune({*self._milestones, *best})
