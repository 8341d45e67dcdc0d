"""A run's second job: the encoder for its best generator."""

import logging
import shutil
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import traverse_util

from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.inference.loading import from_state
from mmface_jax.methods import METHODS
from mmface_jax.methods.encoder import EncoderTraining
from mmface_jax.runs.modelfile import write_arrays
from mmface_jax.runs.run import Run
from mmface_jax.runs.schedule import one_stage
from mmface_jax.training import hosts
from mmface_jax.training.loop import Job, Trainer

log = logging.getLogger(__name__)


def train_encoder(
    run: Run | None, data: Dataset, settings: Mapping[str, Any], should_stop: Callable[[], bool]
) -> bool:
    """Carries on from where it was stopped, and says whether there is nothing left to do.

    Only the leading host has the run.
    """
    pairs, batch_size = settings["encoder_pairs"], settings["batch_size"]
    work, start, wanted = None, {}, None
    if run and pairs and not run.encoder(step := run.best_step()).exists():
        model = from_state(run, run.checkpoints.restore(step))
        start, wanted = {"generator": model.variables}, (model.resolution, model.file.alpha)
        work = Run(run.folder / "encoders" / f"{step}_on_{pairs}_pairs", run.mirror)
        work.folder.mkdir(parents=True, exist_ok=True)
        log.info("Training the encoder, which `age` and `edit` need.")
    if not (wanted := hosts.gather(wanted)[0]):
        return True
    (size, alpha), steps = wanted, -(-pairs // batch_size)
    gan = METHODS[settings["method"]](settings, data.domain, size)
    job = Job(
        one_stage(size, steps, batch_size, settings["seed"]),
        method=lambda _: EncoderTraining(gan, alpha, steps),
        batch=Sampler(data, batch_size, settings["seed"], flip=True, balance=1.0),
        start=start,
    )
    state = Trainer(job, work, should_stop).train()
    if int(state.step) < steps:
        return False
    if run and work:
        arrays = traverse_util.flatten_dict(jax.device_get(state.networks["encoder"]), sep=".")
        write_arrays(run.encoder(step), arrays)
        shutil.rmtree(work.checkpoints.folder)
    return True
