"""One training step, for any method."""

from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Loss, Method, Networks, Update
from mmface_jax.nn.variables import Params, Variables
from mmface_jax.runs.schedule import Stage
from mmface_jax.training.state import TrainState

Metrics = dict[str, jax.Array]
"""The unweighted value of each loss term."""


def due_periods(method: Method, step: int) -> frozenset[int]:
    """The values of `Loss.every` that apply at `step`. Each distinct set is one program."""
    periods = {loss.every for update in method.updates for loss in update.losses}
    return frozenset(period for period in periods if step % period == 0)


def gradients(
    network: str, losses: Sequence[Loss], networks: Networks, batch: Batch, alpha: jax.Array
) -> tuple[Params, tuple[Metrics, Variables]]:
    """The gradient of the losses' sum for one network, the terms, and its new mutable state."""

    def total(params: Params) -> tuple[jax.Array, tuple[Metrics, Variables]]:
        current = {**networks, network: {**networks[network], "params": params}}
        value = jnp.zeros(())
        metrics: Metrics = {}
        state: Variables = {}
        for loss in losses:
            outcome = loss.compute(current, batch, alpha)
            value += loss.every * outcome.value
            metrics.update({name: t.value for name, t in outcome.terms.items() if not t.is_off})
            state.update(outcome.state or {})
        return value, (metrics, state)

    result = jax.grad(total, has_aux=True)(networks[network]["params"])
    return cast(tuple[Params, tuple[Metrics, Variables]], result)


def _apply_gradients(
    state: TrainState, update: Update, grads: Params, mutable: Variables, scale: jax.Array | float
) -> TrainState:
    name = update.network
    params, optimiser = dict(state.networks[name]["params"]), dict(state.optimisers[name])
    for layer, rate in (update.rates or dict.fromkeys(params, 1.0)).items():
        change, optimiser[layer] = update.optimiser.update(
            grads[layer], optimiser[layer], params[layer]
        )
        params[layer] = optax.apply_updates(params[layer], optax.tree.scale(rate * scale, change))
    return state._replace(
        networks={**state.networks, name: {**state.networks[name], **mutable, "params": params}},
        optimisers={**state.optimisers, name: optimiser},
    )


def train_step(
    method: Method,
    ema_decay: float,
    stage: Stage,
    state: TrainState,
    batch: Batch,
    due: frozenset[int],
    axis_name: str | None = None,
) -> tuple[TrainState, Metrics]:
    """Applies the method's updates in order, then updates the EMA.

    Under `jax.jit` this is written for the whole batch, and XLA adds the communication. Under
    `jax.pmap` it sees one device's share, and `axis_name` says what to average over.
    """
    step, metrics = jnp.asarray(state.step), {}
    alpha, lr_scale = stage.alpha(step), stage.lr_scale(step)
    for update in method.updates:
        if losses := [loss for loss in update.losses if loss.every in due]:
            result = gradients(update.network, losses, state.networks, batch, alpha)
            grads, (terms, mutable) = jax.lax.pmean(result, axis_name) if axis_name else result
            state = _apply_gradients(state, update, grads, mutable, lr_scale)
            metrics.update({f"{update.network}_{name}": value for name, value in terms.items()})
    # The EMA forgets faster early in a stage, or it would remember the untrained new layers.
    age = step - stage.start
    decay = jnp.minimum(ema_decay, (1 + age) / (10 + age))
    ema = optax.incremental_update(state.networks[method.product], state.ema, 1 - decay)
    return state._replace(step=step + 1, ema=cast(Variables, ema)), metrics
