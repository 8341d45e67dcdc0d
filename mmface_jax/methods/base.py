"""The contract between a method and the trainer."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.nn.variables import Variables

Networks = dict[str, Variables]
"""Each network's variables. The discriminator is stored under the name "critic"."""

Images = tuple[jax.Array, ...]
"""One [n, size, size, channels] array per modality, nominally in [-1, 1]."""


class Term(NamedTuple):
    """A scalar that is logged, and added to the loss at `weight`. With None it is only logged."""

    value: jax.Array
    weight: float | jax.Array | None = 1.0

    @property
    def is_off(self) -> bool:
        """A term whose weight is a constant 0 is not logged either."""
        return isinstance(self.weight, (int, float)) and self.weight == 0


Terms = dict[str, Term]


class Outcome(NamedTuple):
    """A loss's named terms, and any new mutable state of the network that it trains."""

    terms: Terms
    state: Variables | None = None

    @property
    def value(self) -> jax.Array:
        terms = self.terms.values()
        return sum((weight * value for value, weight in terms if weight is not None), jnp.zeros(()))


@dataclasses.dataclass(frozen=True)
class Loss:
    """A function of the networks, the batch and the fade-in weight α, averaged over the batch.

    With `every` above 1 it is a lazy regulariser: it is applied on one step in `every`, and
    multiplied by `every`.
    """

    compute: Callable[[Networks, Batch, jax.Array], Outcome]
    every: int = 1


@dataclasses.dataclass(frozen=True)
class Update:
    """One optimiser step on one network, which minimises the sum of some losses.

    Several updates of one network share its optimiser's state.

    Attributes:
        rates: If given, only these top-level layers are trained, at these multiples of the rate.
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
        """The network whose exponential moving average (EMA) is the result of training."""

    @property
    def updates(self) -> tuple[Update, ...]:
        """The updates of one step, in order. Each sees the result of those before it."""

    def init(self, key: jax.Array) -> Networks: ...
