"""Timing any method's bare step, for the benchmark and for budgets in minutes."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np


def median_seconds(work: Callable[[], Any], least: float) -> float:
    """After a warm-up, of three calls or as many as `least` seconds hold."""

    def timed() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    # The first call compiles, and the next few grow the heap.
    timed()
    for _ in range(4):
        if timed() > 4:
            break
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < least:
        seconds.append(timed())
    return statistics.median(seconds)


def bare_steps(config: Mapping[str, Any], domain: Any, size: int) -> Iterator[tuple[int, Any]]:
    """Steps on one batch of noise. After each few, it yields their number and the state."""
    # Here, so that the baseline's process can use this module without loading JAX.
    import jax

    from mmface_jax.data.batch import Batch
    from mmface_jax.methods import METHODS
    from mmface_jax.runs import schedule
    from mmface_jax.training.devices import Devices, compute_dtype
    from mmface_jax.training.state import grow
    from mmface_jax.training.step import compile_step, due_periods

    method = METHODS[config["method"]](config, domain, size, compute_dtype(config["precision"]))
    count, rng = config["batch_size"], np.random.default_rng(0)
    devices, stage = (
        Devices(count),
        next(s for s in schedule.stages(config) if s.resolution == size),
    )
    step = compile_step(method, stage, config["average_decay"], devices)
    labels = rng.integers(2, size=(count, len(domain.names), len(domain.schema.fields)), dtype="i1")
    images = [rng.integers(256, size=(count, size, size, m.channels)) for m in domain.modalities]
    keys = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    batch = devices.spread(Batch(tuple(map(np.uint8, images)), labels, labels[:, 0], keys))
    state = jax.device_put(grow(method, 0, {}), devices.replicated, may_alias=False)
    # An accelerator needs a queue of steps to be kept busy.
    steps = math.lcm(*due_periods(method, 0)) * (1 if jax.default_backend() == "cpu" else 50)
    while True:
        for index in range(steps):
            state, _ = step(state, batch, index)
        yield steps, jax.block_until_ready(state)


def step_seconds(config: Mapping[str, Any], domain: Any, size: int, least: float) -> float:
    rounds = bare_steps(config, domain, size)
    steps, _ = next(rounds)
    return median_seconds(rounds.__next__, least) / steps
