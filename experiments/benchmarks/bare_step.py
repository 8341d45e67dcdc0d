"""Any method's compiled steps on noise, without the data, the logging or the checkpoints."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np

from experiments.benchmarks.timing import median_seconds
from mmface_jax.config.schema import GanConfig
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Domain, Modality
from mmface_jax.data.pool import LabelPool
from mmface_jax.data.sampler import Sampler
from mmface_jax.methods.registry import build_method
from mmface_jax.runs import schedule
from mmface_jax.training.devices import Devices, compute_dtype
from mmface_jax.training.programs import StagePrograms
from mmface_jax.training.state import TrainState, grow
from mmface_jax.training.step import due_periods

DOMAIN = Domain(Schema(tuple("abcde")), (Modality("first", 3), Modality("second", 3)))
"""The paper's five attributes and two colour modalities."""

_IMAGES = 64


class _Noise:
    """Stands in for one modality of a prepared data set."""

    def __init__(self, modality: Modality, labels: np.ndarray) -> None:
        self.modality, self.labels = modality, labels

    def __len__(self) -> int:
        return _IMAGES

    def images(self, size: int, which: slice | Sequence[int] = slice(None)) -> np.ndarray:
        shape = _IMAGES, size, size, self.modality.channels
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)[which]


def noise_sampler(domain: Domain, batch_size: int) -> Sampler:
    labels = np.random.default_rng(0).integers(2, size=(_IMAGES, len(domain.schema.fields)))
    parts = [_Noise(modality, labels.astype(np.int8)) for modality in domain.modalities]
    data = SimpleNamespace(
        train=parts, pool=LabelPool.of(domain.schema, parts[0].labels), domain=domain
    )
    return Sampler(data, batch_size, seed=0, flip=False)


def bare_steps(config: GanConfig, domain: Domain, size: int) -> Iterator[tuple[int, TrainState]]:
    """Takes the same few steps again and again. Each time it yields their number and the state."""
    method = build_method(config, domain, size, compute_dtype(config.precision))
    devices, sampler = Devices(config.batch_size), noise_sampler(domain, config.batch_size)
    # An accelerator needs a queue of steps to be kept busy.
    count = math.lcm(*due_periods(method, 0), 1 if jax.default_backend() == "cpu" else 64)
    stage = next(s for s in schedule.stages(config) if s.resolution == size)
    with ThreadPoolExecutor(1) as compiler:
        stage = stage._replace(start=0, end=count)
        programs = StagePrograms(method, stage, config, sampler, devices, compiler)
    groups = [(programs.load(steps), steps) for steps in programs.groups(0, ())]
    state = jax.device_put(grow(method, 0, {}), devices.replicated, may_alias=False)
    while True:
        for batch, steps in groups:
            state, _ = programs(state, batch, steps)
        yield count, jax.block_until_ready(state)


def step_seconds(config: GanConfig, domain: Domain, size: int, least: float) -> float:
    rounds = bare_steps(config, domain, size)
    steps, _ = next(rounds)
    return median_seconds(rounds.__next__, least) / steps
