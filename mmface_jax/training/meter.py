"""Averages the loss terms between log lines, and stops a run in which one is not finite."""

import collections
import time

import jax
import numpy as np
from clu.metrics import Average

from mmface_jax.errors import Diverged
from mmface_jax.training.step import Metrics

# Metrics are read this many dispatches late, so that the device always has work queued.
_LAG = 2


class Meter:
    def __init__(self) -> None:
        self._pending: collections.deque[tuple[range, Metrics]] = collections.deque()
        self.restart()

    def restart(self) -> None:
        self._averages: dict[str, Average] = {}
        self._steps, self._started = 0, time.perf_counter()

    def add(self, steps: range, metrics: Metrics) -> None:
        self._pending.append((steps, metrics))
        self._steps += len(steps)
        self._read(_LAG)

    def means(self) -> dict[str, float]:
        """The means since the last restart. A lazy term counts only the steps that had it."""
        self._read(0)
        seconds = (time.perf_counter() - self._started) / self._steps
        means = {name: float(average.compute()) for name, average in self._averages.items()}
        return {"seconds_per_step": seconds, **means}

    def _read(self, leave: int) -> None:
        while len(self._pending) > leave:
            steps, metrics = self._pending.popleft()
            for name, padded in jax.device_get(metrics).items():
                values = padded[: len(steps)]
                if not np.isfinite(total := values.sum(dtype=np.float64)):
                    index = int(np.isfinite(values).argmin())
                    raise Diverged(f"{name} became {values[index]} at step {steps[index] + 1}")
                # NumPy values keep the merge on the host, where it needs no compiling.
                average, earlier = Average(total, values.size), self._averages.get(name)
                self._averages[name] = earlier.merge(average) if earlier else average
