"""Times a piece of work. It does not import JAX, so that PyTorch's processes can use it too."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

TAKE_TURNS, READY = "MMFACE_TAKE_TURNS", "ready"
"""With this variable set, a process says that it has compiled, and waits for a line of input."""


def median_seconds(work: Callable[[], Any], least: float) -> float:
    """After a warm-up, of three calls or as many as `least` seconds hold."""

    def timed() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    # The first call compiles, and the next few grow the heap.
    timed()
    if os.environ.get(TAKE_TURNS):
        print(READY, flush=True)
        input()
    for _ in range(4):
        if timed() > 4:
            break
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < least:
        seconds.append(timed())
    return statistics.median(seconds)
