"""The contract between a method and the trainer."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import optax

from mmface_jax.data.batch import Batch

Variables = dict[str, Any]
"""One network's Flax collections: "params", and any mutable state such as "batch_stats"."""

Networks = dict[str, Variables]

Images = tuple[jax.Array, ...]
"""One array per modality, nominally in [-1, 1]."""


class Outcome(NamedTuple):
    """A loss, the terms to log, and the trained network's new mutable state."""

    value: jax.Array
    terms: Mapping[str, jax.Array]
    state: Variables | None = None


@dataclasses.dataclass(frozen=True)
class Loss:
    """A function of the networks, the batch and the fade-in, averaged over the batch.

    It is applied on one step in `every`, and then multiplied by `every`.
    """

    compute: Callable[[Networks, Batch, jax.Array], Outcome]
    every: int = 1


@dataclasses.dataclass(frozen=True)
class Update:
    """One optimiser step on one network, down the sum of some losses.

    Updates of one network share its optimiser's state.

    Attributes:
        rates: If given, only these of its outermost layers move, at these multiples of the rate.
    """

    network: str
    optimiser: optax.GradientTransformation
    losses: tuple[Loss, ...]
    rates: Mapping[str, float] | None = None


class Method(Protocol):
    """Networks at one resolution and the updates that train them.

    A network that no update names is a frozen input.
    """

    @property
    def product(self) -> str:
        """The network whose running average is the result of training."""

    @property
    def updates(self) -> tuple[Update, ...]:
        """Applied in order at each step. Each sees the result of those before it."""

    def init(self, key: jax.Array) -> Networks: ...
