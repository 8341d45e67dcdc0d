"""A run's folder."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np

from mmface_jax.config.parse import Values, build, flat
from mmface_jax.config.schema import GanConfig
from mmface_jax.data.domain import Domain
from mmface_jax.data.pool import LabelPool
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
    """For a run in a bucket, `folder` is a local copy of `url`, and `uploader` sends it back."""

    folder: Path
    uploader: buckets.LocalCopy | None = None
    url: str = ""

    @classmethod
    def parse(cls, text: str | Path, whole: bool = False) -> tuple["Run", int | None]:
        """Opens RUN or RUN@STEP to read. Unless `whole`, data and samples stay in a bucket."""
        place, step = split_step(text)
        folder = buckets.fetched(place, () if whole else _NOT_THE_MODEL)
        return cls(folder, url=place.rstrip("/") if buckets.is_url(place) else ""), step

    def __str__(self) -> str:
        return self.url or str(self.folder)

    @property
    def address(self) -> str:
        """Its URL or its absolute path."""
        return self.url or str(self.folder.resolve())

    def publish(self) -> None:
        if self.uploader:
            self.uploader.push()

    @property
    def exists(self) -> bool:
        return (self.folder / "run.json").is_file()

    @property
    def manifest(self) -> dict[str, Any]:
        if not self.exists:
            raise UserError(f"{self} is not a run. Give the --workdir of one.")
        return files.read_manifest(self.folder / "run.json")

    @property
    def values(self) -> Values:
        """The stored config, with its method's own keys."""
        self.manifest  # noqa: B018 - This refuses a newer format before anything else is read.
        return flat(files.read_json(self.folder / "config.json"))

    @property
    def config(self) -> GanConfig:
        """The stored config's keys that all methods share."""
        return build(GanConfig, self.values)

    @property
    def domain(self) -> Domain:
        return Domain.from_json(self.manifest["domain"])

    @property
    def pool(self) -> LabelPool:
        path, cure = self.folder / "labels.npz", f"`mmface train --workdir={self}` restores it."
        with files.reading(path, cure), path.open("rb") as file, np.load(file) as stored:
            return LabelPool(self.domain.schema, stored["rows"], stored["counts"])

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.jsonl"

    def grid(self, step: int) -> Path:
        return self.folder / "samples" / f"{step:07d}.png"

    def encoder(self, step: int) -> Path:
        """Where the encoder for that step's generator is, once it has been trained."""
        return self.folder / "encoders" / f"{step}.safetensors"

    def write(self, config: GanConfig, pool: LabelPool, manifest: dict[str, object]) -> None:
        """Writes the files that describe the run. The last one makes the folder a run."""
        files.write_json(self.folder / "config.json", config)
        np.savez(labels := io.BytesIO(), rows=pool.rows, counts=pool.counts)
        files.write_bytes(self.folder / "labels.npz", labels.getvalue())
        files.write_manifest(self.folder / "run.json", manifest)

    def saved_step(self, step: int | None) -> int:
        """Checks that `step` has a checkpoint. None stands for the latest."""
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
        latest = self.saved_step(None)
        best = history.best_steps(history.read(self.metrics), self.checkpoints.steps())
        return best.get(schedule.stage_of(self.config, latest).resolution, latest)
