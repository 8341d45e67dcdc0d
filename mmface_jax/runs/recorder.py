"""Writes a run's metrics and checkpoints while it trains. Only host 0 does this."""

import contextlib
import logging
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

from mmface_jax.config.schema import TrainerConfig
from mmface_jax.io.buckets import BucketError
from mmface_jax.runs import history, schedule
from mmface_jax.runs.checkpoints import Arrays
from mmface_jax.runs.run import Run

log = logging.getLogger(__name__)


class Recorder(contextlib.ExitStack):
    """Logs figures and saves states, for a run that has taken `step` steps."""

    def __init__(self, run: Run, config: TrainerConfig, step: int) -> None:
        super().__init__()
        self._run = run
        self.history = history.History(run.metrics, run.folder / "tensorboard", step)
        self.callback(self.history.close)
        self._save = self.enter_context(
            run.checkpoints.saving(schedule.milestones(config), self._best)
        )
        self._background = self.enter_context(ThreadPoolExecutor(1))
        self._saving: Future[None] | None = None
        self.callback(self._wait)

    def save(self, step: int, arrays: Arrays) -> None:
        """Starts to save and upload in the background, once the previous save is done."""

        def write() -> None:
            self._save(step, arrays)
            try:
                self._run.publish()
            except BucketError as error:
                log.warning("%s Training goes on, and the next upload will try again.", error)

        self._wait()
        self._saving = self._background.submit(write)

    def _best(self, saved: Collection[int]) -> Collection[int]:
        return history.best_steps(self.history.records[:], saved).values()

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()
