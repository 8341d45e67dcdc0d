"""Sample grids, the report and scores, which are made while a generator trains."""

import logging
import statistics
import time
from collections.abc import Callable, Mapping

import jax
import numpy as np

from mmface_jax.config.schema import ScoreConfig
from mmface_jax.data.store import Dataset, Part
from mmface_jax.evaluation import distances, reference, variety
from mmface_jax.evaluation.features import Extractor, InceptionChoice
from mmface_jax.evaluation.run_report import write_run_report
from mmface_jax.inference.model import Model
from mmface_jax.io import files, images
from mmface_jax.io.weights import MissingWeights
from mmface_jax.runs.checkpoints import Arrays
from mmface_jax.runs.run import Run
from mmface_jax.training import hosts
from mmface_jax.training.loop import Hook

log = logging.getLogger(__name__)

Snapshot = Callable[[Arrays], Model]
"""Makes a model of a training state's EMA generator."""

_GRID_FACES = 32
_PROXY_SAMPLES = 1000
_REPORT_SECONDS = 600


def _variety(model: Model, data: Dataset) -> float:
    """How much two seeds differ under equal conditions, relative to two real faces."""
    real = data.train[0]
    strangers = real.images(min(8, data.resolution), np.resize(reference.some(real, 512), 512))
    pairs = variety.twins(model, 64)[real.modality.name]
    return variety.pixel_spread(pairs) / max(variety.pixel_spread(strangers), 1e-6)


def sample_grids(run: Run | None, data: Dataset, snapshot: Snapshot, every: int) -> Hook:
    """Writes the same 32 seeds as samples/STEP.png, warns of collapse, and updates the report."""
    if not run:
        return Hook(every, lambda _: {})
    reported = time.monotonic()

    def call(state: Arrays) -> Mapping[str, float]:
        nonlocal reported
        model, step = snapshot(state), int(state["step"])
        with files.folders(run.grid(step).parent):
            grid = images.grid([*model.generate(count=_GRID_FACES).values()])
            images.save_png(grid, run.grid(step))
        if (spread := _variety(model, data)) < variety.COLLAPSED:
            log.warning(
                "Variety has collapsed at step %d: under equal conditions, different seeds differ "
                "only %.0f%% as much as real faces do. If that lasts, go back with --from, and "
                "lower learning_rate or the labels' weight.",
                step, 100 * spread,
            )  # fmt: skip
        if time.monotonic() > reported + _REPORT_SECONDS:  # Drawing it would slow a fast run.
            write_run_report(run)
            reported = time.monotonic()
        return {"variety": spread}

    return Hook(every, call)


class Scorer:
    """FID or its proxy against the training faces. The hosts share the work."""

    def __init__(self, config: ScoreConfig) -> None:
        """Every host calls this together. It loads Inception, which may have to be downloaded."""
        self.metric, self.samples, self.every = config.metric, config.samples, config.every
        if self.metric == "auto":
            self.metric = "fid_75px" if jax.default_backend() == "cpu" else "fid"
        self.choice, self.extract = InceptionChoice(), None
        if self.metric == "fid_75px":
            self.choice, self.samples = InceptionChoice(size=75), min(self.samples, _PROXY_SAMPLES)
        with hosts.together():
            try:
                self.extract = None if self.metric == "none" else self.choice.extractor()
            except MissingWeights as error:
                if config.metric != "auto":
                    raise
                log.warning("Checkpoints will not be scored, so the latest will be used. %s", error)
        if not all(hosts.gather(bool(self.extract))):
            self.extract = None

    def hooks(self, data: Dataset, snapshot: Snapshot) -> list[Hook]:
        if not (extract := self.extract) or min(self.samples, *map(len, data.train)) < 2:
            return []
        count = min(self.samples, max(map(len, data.train)))
        name = f"{self.metric} of {count} samples, {', '.join(self.choice.describe().values())}"

        def call(state: Arrays) -> Mapping[str, float | str]:
            model = snapshot(state)
            scores = {
                f"{self.metric}_{part.modality.name}": self._distance(extract, model, part, count)
                for part in data.train
            }
            # A few good faces can have a low FID. Without a "score", they cannot be the best.
            if _variety(model, data) < variety.COLLAPSED:
                return scores
            return {**scores, "score": statistics.fmean(scores.values()), "score_name": name}

        return [Hook(self.every, call)]

    def _distance(self, extract: Extractor, model: Model, part: Part, count: int) -> float:
        def real(rows: np.ndarray) -> np.ndarray:
            pictures = part.images(model.resolution, rows)
            return reference.cached_features(pictures, self.choice, extract)

        def generated(seeds: np.ndarray) -> np.ndarray:
            return extract(model.generate(count=len(seeds), seed=int(seeds[0]))[part.modality.name])

        reals = hosts.map_rows(real, reference.some(part, count))
        return distances.frechet(reals, hosts.map_rows(generated, np.arange(count)))
