"""Data parallelism: every device holds the whole state and a share of the batch."""

from collections.abc import Sequence
from typing import TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mmface_jax.errors import UserError

Tree = TypeVar("Tree")


class Devices:
    """A one-axis mesh, with shardings for replicated arrays and for split batches.

    Attributes:
        rows: This host's share of the batch.
    """

    def __init__(self, batch_size: int, devices: Sequence[jax.Device] | None = None) -> None:
        devices = devices or sorted(jax.devices(), key=lambda device: device.process_index)
        if batch_size % len(devices):
            fitting = -(-batch_size // len(devices)) * len(devices)
            raise UserError(
                f"A batch of {batch_size} cannot be shared among {len(devices)} devices. "
                f"Set --config.batch_size={fitting}, or use a number of devices that divides it."
            )
        mesh = Mesh(np.array(devices), ("batch",))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.split = NamedSharding(mesh, PartitionSpec("batch"))
        own = [i for i, device in enumerate(devices) if device.process_index == jax.process_index()]
        share = batch_size // len(devices)
        self.rows = slice(own[0] * share, (own[-1] + 1) * share)

    def spread(self, rows: Tree) -> Tree:
        """Splits a batch among the devices, given this host's `rows` of it."""
        return cast(Tree, jax.make_array_from_process_local_data(self.split, rows))

    def replicate(self, arrays: Tree) -> Tree:
        """Copies arrays that all hosts have to every device."""
        return cast(Tree, jax.make_array_from_process_local_data(self.replicated, arrays))


def compute_dtype(precision: str) -> str:
    """The activations' type. bfloat16 means mixed precision: the weights stay float32."""
    if precision != "auto":
        return precision
    # XLA widens bfloat16 convolutions to float32 on a CPU, so they would gain nothing there.
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"
