"""Processing many images in parallel, on the cores that this process may use."""

import collections
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2

from mmface_jax.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")
_CHUNK = 16


def each(
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result | UserError, None, None]:
    """Yields each item's result or `UserError` in order, holding only a few at a time.

    Threads are enough, because decoding and resizing release the interpreter's lock.
    """

    def attempt(item: Item) -> Result | UserError:
        try:
            return work(item)
        except UserError as error:
            return UserError(str(error))  # The traceback would keep the pixels alive.

    cores = cv2.getNumberOfCPUs()  # Unlike os.cpu_count, it obeys affinity and cgroup quotas.
    size = min(_CHUNK, len(items) // (4 * cores) + 1)
    pool = ThreadPoolExecutor(cores)
    pending: collections.deque[Future[list[Result | UserError]]] = collections.deque()
    try:
        for start in range(0, len(items), size):
            pending.append(pool.submit(list, map(attempt, items[start : start + size])))
            if len(pending) > 2 * cores:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
