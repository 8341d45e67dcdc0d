"""Input that is on the device before the step asks for it."""

import collections
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(
    load: Callable[[int], Item], steps: range, depth: int = 4
) -> Generator[Item, None, None]:
    """`load(step)` for each step in order, computed ahead on another thread."""
    with ThreadPoolExecutor(1) as pool:
        ready: collections.deque[Future[Item]] = collections.deque()
        for step in steps:
            ready.append(pool.submit(load, step))
            if len(ready) > depth:
                yield ready.popleft().result()
        while ready:
            yield ready.popleft().result()
