"""Coordinates several processes that train one run. Only host 0 reads and writes its folder.

Every host must make the same calls here, in the same order. With one host they cost nothing.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import distributed
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from mmface_jax.errors import UserError
from mmface_jax.nn import runtime
from mmface_jax.training.devices import Devices

Value = TypeVar("Value")

_SHUTDOWN_SECONDS = 60
_WEEK_MS = 7 * 24 * 3600 * 1000
_BY_HAND = "Give --coordinator=ADDRESS:PORT, --hosts=N, and --host from 0 to N − 1."
_exchanges = itertools.count()
_announced: list[Exception] = []  # Errors that all hosts know of, so that none is sent twice.


def join(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> None:
    """Connects the hosts. With no arguments, JAX asks Cloud TPU, Slurm, Open MPI or Kubernetes."""
    if (coordinator, count, index) != (None, None, None) and not (
        re.fullmatch(r".+:\d+", coordinator or "") and index in range(count or 0)
    ):
        raise UserError(f"The hosts are not fully named. {_BY_HAND}")
    # The service's SIGTERM handler would swallow the signal, and `Vote` does its work.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
            shutdown_timeout_seconds=_SHUTDOWN_SECONDS,
        )
    except ValueError:
        raise UserError(
            "This is no Cloud TPU, Slurm, Open MPI or Kubernetes job, or Kubernetes lacks the k8s "
            f"extra. {_BY_HAND}"
        ) from None


def prepare() -> None:
    """Checks that several hosts are connected, and makes all of them compile for themselves.

    Only host 0 writes JAX's compilation cache. GPUs share their autotuning among the hosts, so a
    host that found a program in the cache would leave the others waiting for its part.
    """
    if jax.process_count() == 1:
        return
    if not jax.distributed.is_initialized():
        raise UserError(f"This is one of {jax.process_count()} hosts. Add --distributed on each.")
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()


def leave() -> None:
    """Disconnects before a death by a signal, which the other hosts would take for a crash."""
    if jax.process_count() > 1:
        jax.distributed.shutdown()


def leads() -> bool:
    return jax.process_index() == 0


def gather(value: Value) -> list[Value]:
    """Each host's value, which must be plain JSON. It is also a barrier with no time limit."""
    return [value] if jax.process_count() == 1 else _exchange(value, "")


def _exchange(value: Value, problem: str) -> list[Value]:
    """This uses the coordinator's key-value store, for which JAX has no public name.

    A collective would time out while host 0 prepares data, scores or uploads.
    """
    client, key = distributed.global_state.client, f"mmface/{next(_exchanges)}"
    assert client is not None
    client.key_value_set(f"{key}/{jax.process_index()}", json.dumps([value, problem]))
    hosts = range(jax.process_count())
    messages = [json.loads(client.blocking_key_value_get(f"{key}/{i}", _WEEK_MS)) for i in hosts]
    for index, (_, theirs) in enumerate(messages):
        if theirs and not problem:
            _announced.append(UserError(f"On host {index}: {theirs}"))
            raise _announced[-1]
    return [theirs for theirs, _ in messages]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that all hosts finish before any goes on, and whose failure on one stops all."""
    try:
        yield
    except (UserError, OSError) as error:
        if jax.process_count() > 1 and error not in _announced:
            _announced.append(error)
            _exchange(None, str(error))
        raise
    gather(None)


def broadcast(tree: Value) -> Value:
    """Host 0's arrays, on every host. The others need give only their shapes and types."""
    if len(gather(None)) == 1:
        return tree
    if not leads():
        tree = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), tree)
    return cast(Value, multihost_utils.broadcast_one_to_all(tree))


def map_rows(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`function(rows)`, of which each host computes an equal share."""
    if (count := jax.process_count()) == 1:
        return function(rows)
    shares = np.resize(rows, (count, -(-len(rows) // count)))
    with together():
        own = function(shares[jax.process_index()])
    return np.concatenate(multihost_utils.process_allgather(own))[: len(rows)]


class Vote:
    """The highest of the hosts' requests so far, which all of them learn at the same call.

    Among several hosts the answer is one call late, so that no host waits for the devices.
    """

    def __init__(self, request: Callable[[], int]) -> None:
        self._request = request
        self._pending: jax.Array | int = 0
        self._devices = Devices(jax.device_count())
        self._highest = runtime.jit(jnp.max, out_shardings=self._devices.replicated)

    def __call__(self) -> int:
        if jax.process_count() == 1:
            return self._request()
        own = np.full(jax.local_device_count(), self._request(), np.int32)
        earlier, self._pending = self._pending, self._highest(self._devices.spread(own))
        return int(earlier)
