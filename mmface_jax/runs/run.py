"""A run's folder."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from mmface_jax.data.conditions import LabelPool
from mmface_jax.data.domain import Domain
from mmface_jax.errors import UserError
from mmface_jax.io import buckets, files
from mmface_jax.runs import history, schedule
from mmface_jax.runs.checkpoints import Checkpoints

_NOT_THE_MODEL = ("data/", "demo_faces/", "samples/", "tensorboard/")


def split_step(text: str | Path) -> tuple[str, int | None]:
    """Splits RUN@STEP."""
    place, _, step = str(text).rpartition("@")
    if place and step.isdecimal() and not Path(text).exists():
        return place, int(step)
    return str(text), None


@dataclasses.dataclass(frozen=True)
class Run:
    """A run in a bucket has its `url`, and `folder` is a copy. To write, it needs its `mirror`."""

    folder: Path
    mirror: buckets.Mirror | None = None
    url: str = ""

    @classmethod
    def parse(cls, text: str | Path, whole: bool = False) -> tuple["Run", int | None]:
        """RUN or RUN@STEP, to read. Unless `whole`, data and samples may be left in a bucket."""
        place, step = split_step(text)
        folder = buckets.fetched(place, () if whole else _NOT_THE_MODEL)
        return cls(folder, url=place.rstrip("/") if buckets.is_url(place) else ""), step

    @classmethod
    def to_train(cls, place: str | Path) -> "Run":
        if not buckets.is_url(place):
            return cls(Path(place))
        mirror = buckets.Mirror(str(place))
        mirror.pull()
        return cls(mirror.folder, mirror, mirror.url)

    def __str__(self) -> str:
        return self.url or str(self.folder)

    @property
    def address(self) -> str:
        """What names it from any folder."""
        return self.url or str(self.folder.resolve())

    def publish(self) -> None:
        if self.mirror:
            self.mirror.push()

    @property
    def exists(self) -> bool:
        return (self.folder / "run.json").is_file()

    @property
    def manifest(self) -> dict[str, Any]:
        if not self.exists:
            raise UserError(f"{self} is not a run. Give the --workdir of one.")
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
            raise UserError(f"{self} has no checkpoint yet. Let it train for longer.")
        if step is not None and step not in saved:
            raise UserError(
                f"{self} has no checkpoint at step {step}. It has: {', '.join(map(str, saved))}."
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
        place = (self.mirror and self.mirror.on_disk) or self.folder
        lock = filelock.FileLock(place / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is training {self}. Stop it, or choose another --workdir."
            ) from None
        with contextlib.ExitStack() as held:
            held.callback(lock.release)
            if mirror := self.mirror:
                held.callback(mirror.close)
                held.callback(lambda: mirror.push() if mirror.token else None)  # Not if refused.
            yield
