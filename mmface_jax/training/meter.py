"""Averaging loss terms between log lines, and noticing when one is not finite."""

import collections
import math
import statistics
import time

import jax

from mmface_jax.errors import Diverged
from mmface_jax.training.step import Terms

# Terms are read this many steps late, so that the device always has work queued.
_LAG = 2


class Meter:
    def __init__(self) -> None:
        self._pending: collections.deque[tuple[int, Terms]] = collections.deque()
        self._values: dict[str, list[float]] = collections.defaultdict(list)
        self.restart()

    def restart(self) -> None:
        self._values.clear()
        self._steps, self._started = 0, time.perf_counter()

    def add(self, step: int, terms: Terms) -> None:
        self._pending.append((step, terms))
        self._steps += 1
        self._read(_LAG)

    def means(self) -> dict[str, float]:
        """Since the last restart. A lazy term is averaged over the steps that had it."""
        self._read(0)
        seconds = (time.perf_counter() - self._started) / self._steps
        means = {name: statistics.fmean(values) for name, values in self._values.items()}
        return {"seconds_per_step": seconds, **means}

    def _read(self, leave: int) -> None:
        while len(self._pending) > leave:
            step, terms = self._pending.popleft()
            for name, value in jax.device_get(terms).items():
                if not math.isfinite(value):
                    raise Diverged(f"{name} became {value} at step {step}")
                self._values[name].append(float(value))
