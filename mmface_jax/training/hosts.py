"""Several processes that train one run. Host 0 leads: it alone reads and writes the run's folder.

Every host must make the same calls here, in the same order. With one host they cost nothing.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from mmface_jax.errors import UserError
from mmface_jax.nn import runtime
from mmface_jax.training.devices import Devices

_PATIENCE = 60  # Seconds for which a host that is leaving waits for the others.
_BY_HAND = "Give --coordinator=ADDRESS:PORT, --hosts=N, and --host from 0 to N − 1."


def join(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> None:
    """Connects the hosts. With no arguments, JAX asks Cloud TPU, Slurm, Open MPI or Kubernetes."""
    if (coordinator, count, index) != (None, None, None) and not (
        re.fullmatch(r".+:\d+", coordinator or "") and index in range(count or 0)
    ):
        raise UserError(f"The hosts are not fully named. {_BY_HAND}")
    runtime.configure()
    # Its SIGTERM handler would swallow the signal, and `Vote` does its work.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
            shutdown_timeout_seconds=_PATIENCE,
        )
    except ValueError:
        raise UserError(
            f"This is no Cloud TPU, Slurm, Open MPI or Kubernetes job. {_BY_HAND}"
        ) from None


def leave() -> None:
    """Before a death by a signal, which the other hosts would take for a crash."""
    if jax.process_count() > 1:
        jax.distributed.shutdown()


def leads() -> bool:
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise UserError(f"This is one of {jax.process_count()} hosts. Add --distributed on each.")
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Each host's value, which must be plain JSON."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    rows = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


def leaders_arrays(tree: Any) -> Any:
    """The leader's arrays, on every host. The others need give only their shapes and types."""
    if jax.process_count() == 1:
        return tree
    if not leads():
        tree = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), tree)
    return multihost_utils.broadcast_one_to_all(tree)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block whose failure on one host is a failure on all, which would otherwise wait."""
    try:
        yield
    except (UserError, OSError) as error:
        gather(str(error))
        raise
    for index, problem in enumerate(gather(None)):
        if problem:
            raise UserError(f"On host {index}: {problem}")


class Vote:
    """The highest of the hosts' wishes so far, which all of them learn at the same call.

    Among several hosts it is one call late, so that none waits for the devices.
    """

    def __init__(self, wish: Callable[[], int]) -> None:
        self._wish, self._pending = wish, 0
        self._devices = Devices(jax.device_count())
        self._highest = runtime.jit(jnp.max, out_shardings=self._devices.replicated)

    def __call__(self) -> int:
        if jax.process_count() == 1:
            return self._wish()
        wishes = self._devices.spread(np.full(jax.local_device_count(), self._wish(), np.int32))
        earlier, self._pending = self._pending, self._highest(wishes)
        return int(earlier)
