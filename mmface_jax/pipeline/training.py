"""A run's jobs, the GAN and then the encoder, on one host or many."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.errors import Diverged
from mmface_jax.evaluation.run_report import write_run_report
from mmface_jax.io import buckets
from mmface_jax.methods import METHODS
from mmface_jax.nn import runtime
from mmface_jax.pipeline import dataset, finetuning, hooks, opening
from mmface_jax.pipeline.encoding import train_encoder
from mmface_jax.runs.run import Run
from mmface_jax.training import hosts
from mmface_jax.training.devices import compute_dtype
from mmface_jax.training.loop import Job, Trainer
from mmface_jax.training.state import TrainState
from mmface_jax.training.stopping import stop_requests

log = logging.getLogger(__name__)


def train(
    config: ConfigDict | str | Path | None = None,
    workdir: str | Path | None = None,
    *,
    overrides: Mapping[str, str] | None = None,
    start_from: str | Path | None = None,
    extend: int = 0,
) -> TrainState:
    """Trains in `workdir`, carrying on from its latest checkpoint if it has one.

    After `jax.distributed.initialize`, call it on every host.

    Args:
        config: A config, or its name or path. A run that exists already needs none.
        workdir: By default, runs/CONFIG_NAME.
        overrides: Text values by dotted key, as `--config.KEY=VALUE` gives them.
        start_from: RUN or RUN@STEP: the saved state from which a new run starts. Or an exported
            model, or "bundled", to fine-tune.
        extend: Steps to add to the last stage.

    Returns:
        The state at the end, or at `max_minutes`.
    """
    started = time.monotonic()
    runtime.configure()
    with contextlib.ExitStack() as held:
        held.callback(buckets.forget)
        own, brief = None, None
        with hosts.together():
            if hosts.leads():
                request = config, workdir, overrides or {}, start_from, extend
                own = held.enter_context(opening.opened(*request))
                job = _equipped(_job(own.settings, own.data), own)
                brief = own.settings, dataset.directions(own.data, own.run, own.settings)
        settings, directions = hosts.gather(brief)[0]
        with hosts.together():
            data = own.data if own else dataset.follow(directions)
        job = job if own else _job(settings, data)
        # A signal that was held back must wait until the run has been let go.
        with stop_requests(settings["max_minutes"], started) as should_stop, held.pop_all():
            return _train(job, own.run if own else None, data, should_stop)


def _job(settings: Mapping[str, Any], data: Dataset) -> Job:
    kind, dtype = METHODS[settings["method"]], compute_dtype(settings["precision"])
    return Job(
        settings,
        method=lambda size: kind(settings, data.domain, size, dtype),
        batch=Sampler(data, *(settings[key] for key in ("batch_size", "seed", "flip", "balance"))),
    )


def _equipped(job: Job, own: opening.Opened) -> Job:
    """With what only the leading host needs: the starting weights, and the hooks."""
    run, settings, data = own.run, own.settings, own.data
    for part in data.train:
        if len(part) < settings["batch_size"]:
            log.warning(
                "There are only %d %s images, fewer than a batch of %d, so batches repeat them.",
                len(part), part.modality.name, settings["batch_size"],
            )  # fmt: skip
    first, last = (
        METHODS[settings["method"]](settings, data.domain, settings[key])
        for key in ("start_resolution", "resolution")
    )
    start = last.pretrained() | (finetuning.starting_weights(own.start, first) if own.start else {})
    looks = [
        hooks.sample_grids(run, data, settings["sample_every"]),
        hooks.reporting(run, settings["sample_every"]),
        *hooks.scoring(run, data, settings["score"]),
    ]
    return dataclasses.replace(job, start=start, hooks=looks)


def _train(job: Job, run: Run | None, data: Dataset, should_stop: Callable[[], bool]) -> TrainState:
    trainer = Trainer(job, run, should_stop)
    total = trainer.stages[-1].end
    if run and trainer.step < total:
        log.info("Training %s from step %d to %d.", run, trainer.step, total)
    try:
        state = trainer.train()
    except Diverged as error:
        if not run:
            raise
        write_run_report(run)
        raise Diverged(f"Training stopped because {error}. {_cure(run, job.config)}") from None
    if run:
        write_run_report(run)
    is_stopped = trainer.step < total or should_stop()
    is_finished = not is_stopped and train_encoder(run, data, job.config, should_stop)
    if run and is_finished:
        log.info(
            "%s is finished at step %d; --extend adds steps. Sample grids are in %s/samples. "
            "For more faces: mmface generate --model %s",
            run, total, run, run,
        )  # fmt: skip
    elif run:
        log.info("Saved step %d. To resume: mmface train --workdir=%s", trainer.step, run)
    return state


def _cure(run: Run, settings: Mapping[str, Any]) -> str:
    if not (saved := run.checkpoints.steps()):
        return "Start again in another --workdir with a lower --config.learning_rate."
    return (
        f"The last good checkpoint is step {saved[-1]}. To carry on from it: mmface train "
        f"--from {run}@{saved[-1]} --workdir=NEW "
        f"--config.learning_rate={settings['learning_rate'] / 2:g}"
    )
