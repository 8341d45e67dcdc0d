"""A run's second job: the encoder for its best generator."""

import logging
import shutil
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import traverse_util

from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.methods.encoder import EncoderTraining
from mmface_jax.modelfile import write_arrays
from mmface_jax.synthesis.loading import load
from mmface_jax.training.loop import Job, Trainer
from mmface_jax.training.run import Run
from mmface_jax.training.schedule import one_stage

log = logging.getLogger(__name__)


def train_encoder(
    run: Run, data: Dataset, settings: Mapping[str, Any], should_stop: Callable[[], bool]
) -> bool:
    """Carries on from where it was stopped, and says whether there is nothing left to do."""
    step, pairs, batch_size = run.best_step(), settings["encoder_pairs"], settings["batch_size"]
    if not pairs or run.encoder(step).exists():
        return True
    model, steps = load(f"{run.folder}@{step}"), -(-pairs // batch_size)
    job = Job(
        one_stage(model.resolution, steps, batch_size, settings["seed"]),
        method=lambda _: EncoderTraining(model.method, model.file.alpha, steps),
        batch=Sampler(data, batch_size, settings["seed"], flip=True, balance=1.0),
        start={"generator": model.variables},
    )
    work = Run(run.folder / "encoders" / f"{step}_on_{pairs}_pairs")
    work.folder.mkdir(parents=True, exist_ok=True)
    log.info("Training the encoder, which `age` and `edit` need (%d steps).", steps)
    state = Trainer(job, work, should_stop).train()
    if int(state.step) < steps:
        return False
    arrays = traverse_util.flatten_dict(jax.device_get(state.networks["encoder"]), sep=".")
    write_arrays(run.encoder(step), arrays)
    shutil.rmtree(work.checkpoints.folder)
    return True
