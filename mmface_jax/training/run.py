"""A run's folder."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from mmface_jax import files
from mmface_jax.conditions import LabelPool
from mmface_jax.domain import Domain
from mmface_jax.errors import UserError
from mmface_jax.training import history, schedule
from mmface_jax.training.checkpoints import Checkpoints


@dataclasses.dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def parse(cls, text: str | Path) -> tuple["Run", int | None]:
        """Splits RUN@STEP."""
        folder, _, step = str(text).rpartition("@")
        if folder and step.isdecimal() and not Path(text).exists():
            return cls(Path(folder)), int(step)
        return cls(Path(text)), None

    @property
    def exists(self) -> bool:
        return (self.folder / "run.json").is_file()

    @property
    def manifest(self) -> dict[str, Any]:
        if not self.exists:
            raise UserError(f"{self.folder} is not a run. Give the --workdir of one.")
        return files.read_manifest(self.folder / "run.json")

    @property
    def config(self) -> dict[str, Any]:
        return files.read_json(self.folder / "config.json")

    @property
    def domain(self) -> Domain:
        return Domain.from_json(self.manifest["domain"])

    @property
    def pool(self) -> LabelPool:
        with np.load(self.folder / "labels.npz") as stored:
            return LabelPool(stored["rows"], stored["counts"])

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.jsonl"

    def encoder(self, step: int) -> Path:
        """Where the encoder for that step's generator is, once it has been trained."""
        return self.folder / "encoders" / f"{step}.safetensors"

    def create(self, config: dict[str, Any], pool: LabelPool, manifest: dict[str, Any]) -> None:
        self.save_config(config)
        np.savez(self.folder / "labels.npz", rows=pool.rows, counts=pool.counts)
        files.write_manifest(self.folder / "run.json", manifest)  # Last: it makes this a run.

    def save_config(self, config: dict[str, Any]) -> None:
        files.write_json(self.folder / "config.json", config)

    def saved_step(self, step: int | None) -> int:
        """`step` if it was saved. For None, the latest."""
        saved = self.checkpoints.steps()
        if not saved:
            raise UserError(f"{self.folder} has no checkpoint yet. Let it train for longer.")
        if step is not None and step not in saved:
            raise UserError(
                f"{self.folder} has no checkpoint at step {step}. "
                f"It has: {', '.join(map(str, saved))}."
            )
        return saved[-1] if step is None else step

    def best_step(self) -> int:
        """The best-scored checkpoint at the largest size reached, or failing that the latest."""
        saved, latest = self.checkpoints.steps(), self.saved_step(None)
        size = schedule.stage_of(schedule.stages(self.config), latest).resolution
        records = [record for record in history.read(self.metrics) if record["step"] in saved]
        return history.best_steps(records).get(size, latest)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keeps other trainers out. The system drops the lock when its holder dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is training {self.folder}. Stop it, or choose another --workdir."
            ) from None
        try:
            yield
        finally:
            lock.release()
