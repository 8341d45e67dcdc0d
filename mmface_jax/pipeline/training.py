"""Runs a plan's jobs, the GAN and then its encoder, on one host or many."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from ml_collections import ConfigDict

from mmface_jax.config import parse
from mmface_jax.config.schema import GanConfig
from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.errors import Diverged, UserError
from mmface_jax.evaluation.run_report import write_run_report
from mmface_jax.inference.model import Model
from mmface_jax.io import buckets
from mmface_jax.methods.base import Networks
from mmface_jax.methods.registry import build_method, parse_config
from mmface_jax.pipeline import dataset, finetuning, hooks, setup
from mmface_jax.pipeline.encoding import train_encoder
from mmface_jax.pipeline.plan import Plan, find_source, make_plan
from mmface_jax.pipeline.request import Request
from mmface_jax.runs import workdir as workdirs
from mmface_jax.runs.checkpoints import Arrays
from mmface_jax.runs.modelfile import ModelFile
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
    """Trains in `workdir`, and resumes from its latest checkpoint if it has one.

    After `jax.distributed.initialize`, call it on every host.

    Args:
        config: A config, or its name or path. A run that exists already needs none.
        workdir: By default, runs/CONFIG_NAME.
        overrides: Text values by dotted key, as `--config.KEY=VALUE` gives them.
        start_from: RUN or RUN@STEP, to branch from a checkpoint. Or an exported model, or
            "bundled", to fine-tune.
        extend: Steps to add to the last stage.

    Returns:
        The state at the end, or at `max_minutes`.
    """
    started, plan = time.monotonic(), None
    hosts.prepare()
    with contextlib.ExitStack() as held:
        held.callback(buckets.forget)
        with hosts.together():
            request = Request.read(config, overrides or {})  # Every host registers the methods.
            if hosts.leads():
                source = find_source(start_from, request) if start_from else None
                if isinstance(source, ModelFile) and not request.values:
                    request = Request.read("finetune", request.flags)
                if not (workdir or (request.values and not isinstance(source, (str, Path)))):
                    raise UserError(
                        "Give --config to start a run, and --workdir to resume or to branch one."
                    )
                place = workdir or Path("runs", str(request.values["name"]))
                run = held.enter_context(workdirs.claimed(place))
                plan = make_plan(run, request, source, extend)
        values = hosts.gather(parse.flat(plan.config) if plan else {})[0]
        with hosts.together():
            settings = plan.config if plan else parse_config(values)
        scorer = hooks.Scorer(settings.score)
        data, start = _begin(plan, settings)
        job = _job(settings, data, start, plan.run if plan else None, scorer)
        # A signal that was held back must wait until the run has been saved and unlocked.
        with stop_requests(settings.max_minutes, started) as should_stop, held.pop_all():
            return _run_jobs(job, settings, plan.run if plan else None, data, should_stop)


def _begin(plan: Plan | None, config: GanConfig) -> tuple[Dataset, list[Networks]]:
    """Host 0 writes the run and finds the starting weights. All hosts then open the same data."""
    data, start, path = None, [], config.data.path
    with hosts.together():
        if plan:
            data = setup.obtain_data(plan)
            first = build_method(config, data.domain, config.start_resolution)
            start = [plan.pretrained]
            if not (plan.kind == "resume" or plan.origin):
                start.append(first.data_statistics(data))
                start += [finetuning.starting_weights(plan.model, first)] if plan.model else []
            setup.write_run(plan, data)
            plan.run.publish()
            if plan.origin:
                log.info("Branching from %s, with the %s method.", plan.origin, config.method)
            path = f"{plan.run.address}/data" if data.folder == plan.run.folder / "data" else path
            _warn_if_small(data, config.batch_size)
    path, fingerprint = hosts.gather((path, data.fingerprint() if data else {}))[0]
    with hosts.together():
        if not data and (found := dataset.open_prepared(path)):
            data = found.select(config.data.options)
        if not data or data.fingerprint() != fingerprint:
            raise UserError(
                f"Host 0's data is not at {path} here. Every host must see the same, so put it on "
                "a shared disk or in a bucket, or copy prepared data to the same path on each."
            )
    return data, start


def _warn_if_small(data: Dataset, batch_size: int) -> None:
    for part in data.train:
        if len(part) < batch_size:
            log.warning(
                "There are only %d %s images, fewer than a batch of %d, so batches repeat them.",
                len(part), part.modality.name, batch_size,
            )  # fmt: skip


def _job(
    config: GanConfig, data: Dataset, start: list[Networks], run: Run | None, scorer: hooks.Scorer
) -> Job:
    def snapshot(state: Arrays) -> Model:
        return Model(ModelFile.of_state(parse.flat(config), data.domain, data.pool, state))

    dtype = compute_dtype(config.precision)
    grids = hooks.sample_grids(run, data, snapshot, config.sample_every)
    return Job(
        config,
        method=lambda size: build_method(config, data.domain, size, dtype),
        sampler=Sampler(data, config.batch_size, config.seed, config.flip, config.balance),
        hooks=[grids, *scorer.hooks(data, snapshot)],
        start=start,
    )


def _run_jobs(
    job: Job, config: GanConfig, run: Run | None, data: Dataset, should_stop: Callable[[], bool]
) -> TrainState:
    trainer = Trainer(job, run, should_stop)
    total = trainer.stages[-1].end
    if run and trainer.step < total:
        size = config.resolution
        log.info("Training %s from step %d to %d, up to %d px.", run, trainer.step, total, size)
    try:
        state = trainer.train()
    except Diverged as error:
        if not run:
            raise
        write_run_report(run)
        raise Diverged(f"Training stopped because {error}. {_cure(run, config)}") from None
    if run:
        write_run_report(run)
    is_finished = not trainer.stopped and train_encoder(run, data, config, should_stop)
    if run and is_finished:
        log.info(
            "%s is finished at step %d; --extend adds steps. Sample grids are in %s/samples. "
            "For more faces: mmface generate --model %s",
            run, total, run, run,
        )  # fmt: skip
    elif run:
        log.info("Saved step %d. To resume: mmface train --workdir=%s", trainer.step, run)
    return state


def _cure(run: Run, config: GanConfig) -> str:
    if not (saved := run.checkpoints.steps()):
        return "Repeat the command with a lower --config.learning_rate."
    return (
        f"The last good checkpoint is step {saved[-1]}. To carry on from it: mmface train "
        f"--from {run}@{saved[-1]} --workdir=NEW "
        f"--config.learning_rate={config.learning_rate / 2:g}"
    )
