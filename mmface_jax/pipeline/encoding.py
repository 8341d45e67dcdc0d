"""Trains the encoder for a checkpoint: a run's second job, or `mmface encode`."""

import contextlib
import dataclasses
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from mmface_jax.config.schema import GanConfig, single_stage
from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.errors import UserError
from mmface_jax.methods.base import Networks
from mmface_jax.methods.encoder import EncoderTraining
from mmface_jax.methods.registry import build_method, parse_config
from mmface_jax.nn.variables import to_arrays, to_variables
from mmface_jax.pipeline import setup
from mmface_jax.pipeline.finetuning import stored_model
from mmface_jax.pipeline.plan import Plan
from mmface_jax.runs import workdir
from mmface_jax.runs.modelfile import ModelFile, write_arrays
from mmface_jax.runs.run import Run, split_step
from mmface_jax.training import hosts
from mmface_jax.training.loop import Job, Trainer
from mmface_jax.training.stopping import stop_requests

log = logging.getLogger(__name__)


def encode(source: str | Path, pairs: int | None = None) -> int:
    """Trains the encoder that `age` and `edit` need, for RUN@STEP or for a run's best checkpoint.

    The run need not be finished. If this is stopped, calling it again resumes it.

    Args:
        pairs: How many generated faces to train on. By default, as many as the run would use.

    Returns:
        The checkpoint's step.
    """
    if pairs is not None and pairs < 1:
        raise UserError("pairs must be at least 1.")
    place, step = split_step(source)
    with contextlib.ExitStack() as held:
        run = held.enter_context(workdir.claimed(place))
        config = parse_config(run.values)
        step = run.best_step() if step is None else run.saved_step(step)
        config = dataclasses.replace(
            config,
            encoder_pairs=pairs or config.encoder_pairs or GanConfig.encoder_pairs,
            encoder_ratio=0.0 if pairs else config.encoder_ratio,
        )
        data = setup.obtain_data(Plan("resume", run, config, run, None, stored_model(run), {}))
        with stop_requests(0, 0) as should_stop, held.pop_all():
            train_encoder(run, data, config, should_stop, step)
    return step


def encoder_pairs(config: GanConfig) -> int:
    """How many generated faces the encoder trains on. `encoder_ratio` keeps a short run short."""
    seen = (config.steps + sum(config.extensions)) * config.batch_size
    return min(config.encoder_pairs, round(config.encoder_ratio * seen) or config.encoder_pairs)


def train_encoder(
    run: Run | None,
    data: Dataset,
    config: GanConfig,
    should_stop: Callable[[], bool],
    step: int | None = None,
) -> bool:
    """Resumes where it was stopped, and returns whether it is done. Only host 0 has the run."""
    pairs, work, generator = encoder_pairs(config), None, None
    start: Networks = {}
    with hosts.together():
        step = step or (run.best_step() if run else 0)
        if run and pairs and not run.encoder(step).exists():
            state = run.checkpoints.restore(step)
            file = ModelFile.of_state(run.values, data.domain, data.pool, state)
            start, generator = (
                {"generator": to_variables(file.arrays)},
                (file.resolution, file.alpha),
            )
            work = Run(run.folder / "encoders" / f"{step}_on_{pairs}_pairs", run.uploader)
            work.folder.mkdir(parents=True, exist_ok=True)
            log.info("Training the encoder, which `age` and `edit` need, on %d faces.", pairs)
    if not (generator := hosts.gather(generator)[0]):
        return True
    (size, alpha), steps = generator, -(-pairs // config.batch_size)
    job = Job(
        single_stage(size, steps, config.batch_size, config.seed),
        method=lambda _: EncoderTraining(build_method(config, data.domain, size), alpha, steps),
        sampler=Sampler(data, config.batch_size, config.seed, flip=True, balance=1.0),
        start=[start],
    )
    trained = Trainer(job, work, should_stop).train()
    if int(trained.step) < steps:
        return False
    if run and work:
        write_arrays(run.encoder(step), to_arrays(trained.networks["encoder"]))
        shutil.rmtree(work.checkpoints.folder)
    return True
