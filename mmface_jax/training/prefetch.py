"""Loads batches ahead of the steps that need them."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def prefetch(
    load: Callable[[Key], Item], keys: Iterable[Key], depth: int = 4
) -> Generator[tuple[Key, Item], None, None]:
    """Yields each key with `load(key)`, in order, computed ahead on another thread."""
    with ThreadPoolExecutor(1) as pool:
        loads = (pool.submit(lambda key: (key, load(key)), key) for key in keys)
        ready = collections.deque(itertools.islice(loads, depth))
        for upcoming in loads:
            ready.append(upcoming)
            yield ready.popleft().result()
        yield from (future.result() for future in ready)
