"""A run's second job, which trains an encoder for its best generator."""

import logging
import shutil
from collections.abc import Callable

from mmface_jax.config.schema import GanConfig, single_stage
from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.methods.base import Networks
from mmface_jax.methods.encoder import EncoderTraining
from mmface_jax.methods.registry import build_method
from mmface_jax.nn.variables import to_arrays, to_variables
from mmface_jax.runs.modelfile import ModelFile, write_arrays
from mmface_jax.runs.run import Run
from mmface_jax.training import hosts
from mmface_jax.training.loop import Job, Trainer

log = logging.getLogger(__name__)


def encoder_pairs(config: GanConfig) -> int:
    """How many generated faces the encoder trains on. `encoder_ratio` keeps a short run short."""
    seen = (config.steps + sum(config.extensions)) * config.batch_size
    return min(config.encoder_pairs, round(config.encoder_ratio * seen) or config.encoder_pairs)


def train_encoder(
    run: Run | None, data: Dataset, config: GanConfig, should_stop: Callable[[], bool]
) -> bool:
    """Resumes where it was stopped, and returns whether it is done. Only host 0 has the run."""
    pairs, work, generator = encoder_pairs(config), None, None
    start: Networks = {}
    with hosts.together():
        if run and pairs and not run.encoder(step := run.best_step()).exists():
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
