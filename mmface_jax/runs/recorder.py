"""Writes a run's metrics and checkpoints while it trains. Only host 0 does this."""

import contextlib
import json
import logging
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

from mmface_jax.config.parse import flat
from mmface_jax.config.schema import TrainerConfig
from mmface_jax.io import files
from mmface_jax.io.buckets import BucketError
from mmface_jax.runs import history, schedule
from mmface_jax.runs.checkpoints import Arrays
from mmface_jax.runs.run import Run
from mmface_jax.runs.tensorboard import Board

log = logging.getLogger(__name__)


class Recorder(contextlib.ExitStack):
    """Logs figures and saves states, for a run that has taken `step` steps."""

    def __init__(self, run: Run, config: TrainerConfig, step: int) -> None:
        super().__init__()
        self._run = run
        # A resume is about to take any later steps again.
        self.records = [record for record in history.read(run.metrics) if record["step"] <= step]
        history.write(run.metrics, self.records)
        self._board = self.enter_context(
            contextlib.closing(Board(run.folder / "tensorboard", step))
        )
        self._board.text(
            step + 1, "config", "\n".join(f"{k}: {v}" for k, v in flat(config).items())
        )
        self._save = self.enter_context(
            run.checkpoints.saving(schedule.milestones(config), self._best)
        )
        self._background = self.enter_context(ThreadPoolExecutor(1))
        self._saving: Future[None] | None = None
        self.callback(self._wait)

    def log(self, record: history.Record) -> None:
        """Adds a record. One for the same step as the last record takes its place."""
        step, path = record["step"], self._run.metrics
        if self.records and self.records[-1]["step"] == step:
            self.records[-1] = record
            history.write(path, self.records)
        else:
            with files.writing(path), path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
            self.records.append(record)
        self._board.scalars(step, record)
        if self._run.grid(step).exists():
            self._board.png(step, "samples", self._run.grid(step).read_bytes())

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
        return history.best_steps(self.records[:], saved).values()

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()
