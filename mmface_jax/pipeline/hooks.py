"""What is looked at while a generator trains."""

import logging
import statistics
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mmface_jax.data.store import Dataset
from mmface_jax.evaluation import distances, reference, variety
from mmface_jax.evaluation.features import InceptionChoice
from mmface_jax.evaluation.run_report import write_run_report
from mmface_jax.inference.loading import from_state
from mmface_jax.io import images
from mmface_jax.io.weights import MissingWeights
from mmface_jax.runs.run import Run
from mmface_jax.runs.schedule import Stage
from mmface_jax.training.loop import Hook
from mmface_jax.training.state import Arrays

log = logging.getLogger(__name__)

_GRID_FACES = 32
_COLLAPSED = 0.35
_PROXY_SAMPLES = 1000
_REPORT_SECONDS = 600


def sample_grids(run: Run, data: Dataset, every: int) -> Hook:
    """Writes the same 32 seeds each time, as samples/STEP.png, and watches their variety."""
    folder, real = run.folder / "samples", data.train[0]
    folder.mkdir(exist_ok=True)
    strangers = real.images(min(8, data.resolution), np.resize(reference.some(real, 512), 512))
    usual = max(variety.pixel_spread(strangers), 1e-6)

    def look(state: Arrays, stage: Stage) -> Mapping[str, Any]:
        model, step = from_state(run, state), int(state["step"])
        faces = model.generate(count=_GRID_FACES)
        images.save_png(images.grid(list(faces.values())), folder / f"{step:07d}.png")
        spread = variety.pixel_spread(variety.twins(model, 64)[real.modality.name]) / usual
        if spread < _COLLAPSED:
            log.warning(
                "Variety has collapsed at step %d: under equal conditions, different seeds differ "
                "only %.0f%% as much as real faces do. If that lasts, go back with --from, and "
                "lower learning_rate or the labels' weight.",
                step, 100 * spread,
            )  # fmt: skip
        return {"variety": spread}

    return Hook(every, look)


def reporting(run: Run, every: int) -> Hook:
    """Keeps report.html fresh, though not so often that drawing it slows a fast run."""
    written = time.monotonic()

    def look(state: Arrays, stage: Stage) -> Mapping[str, Any]:
        nonlocal written
        if time.monotonic() > written + _REPORT_SECONDS:
            write_run_report(run)
            written = time.monotonic()
        return {}

    return Hook(every, look)


def scoring(run: Run, data: Dataset, settings: Mapping[str, Any]) -> list[Hook]:
    """FID, or its proxy, against the training faces. The score is the mean over modalities."""
    metric, count = settings["metric"], settings["samples"]
    if metric == "auto":
        metric = "fid_75px" if jax.default_backend() == "cpu" else "fid"
    if metric == "none" or min(count, *map(len, data.train)) < 2:
        return []
    choice = InceptionChoice()
    if metric == "fid_75px":
        choice, count = InceptionChoice(size=75), min(count, _PROXY_SAMPLES)
    count = min(count, max(map(len, data.train)))
    try:
        extract = choice.extractor()
    except MissingWeights as error:
        if settings["metric"] != "auto":
            raise
        log.warning("Checkpoints will not be scored, so the latest will be used. %s", error)
        return []
    name = f"{metric} of {count} samples, {', '.join(choice.describe().values())}"

    def look(state: Arrays, stage: Stage) -> Mapping[str, Any]:
        fakes, scores = from_state(run, state).generate(count=count), {}
        for part in data.train:
            pictures = part.images(stage.resolution, reference.some(part, count))
            real = reference.cached_features(pictures, choice, extract)
            fake = extract(fakes[part.modality.name])
            scores[f"{metric}_{part.modality.name}"] = distances.frechet(real, fake)
        return {**scores, "score": statistics.fmean(scores.values()), "score_name": name}

    return [Hook(settings["every"], look)]
