"""Stops training between steps, on SIGTERM, on Ctrl-C or when time is up."""

import contextlib
import itertools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

from mmface_jax.training import hosts

_TIME_IS_UP = 1  # Below both signals' numbers.


@contextlib.contextmanager
def stop_requests(
    minutes: float, since: float, clock: Callable[[], float] = time.monotonic
) -> Iterator[Callable[[], bool]]:
    """Yields a test for whether to stop. With `minutes` at 0 there is no time limit.

    A signal is held back until the block ends, and then has its usual effect. A second Ctrl-C
    has it at once. Among several hosts, what one receives counts for all.
    """
    deadline = since + 60 * minutes if minutes else math.inf
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def hold(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:  # Schedulers repeat SIGTERM; only a person means "now".
            signal.signal(number, usual[signal.SIGINT])

    for number in numbers:
        signal.signal(number, hold)
    try:
        vote = hosts.Vote(lambda: received[0] if received else _TIME_IS_UP * (clock() >= deadline))
        yield lambda: bool(vote())
        received[:0] = itertools.chain(*hosts.gather(received[:]))
    finally:
        for number in numbers:
            signal.signal(number, usual[number])
    if received:
        hosts.leave()
        signal.raise_signal(received[0])
        if os.getpid() == 1:  # A container's first process is immune to its own signals.
            raise SystemExit(128 + received[0])
