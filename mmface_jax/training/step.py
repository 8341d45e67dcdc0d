"""One training step, for any method."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mmface_jax.data.batch import Batch
from mmface_jax.methods.base import Loss, Method, Networks, Outcome, Update, Variables
from mmface_jax.nn import runtime
from mmface_jax.runs.schedule import Stage
from mmface_jax.training.devices import Devices
from mmface_jax.training.state import TrainState

Terms = dict[str, jax.Array]


def due_periods(method: Method, step: int) -> frozenset[int]:
    """The values of `Loss.every` that apply at `step`. Each distinct set is one program."""
    periods = {loss.every for update in method.updates for loss in update.losses}
    return frozenset(period for period in periods if step % period == 0)


def gradients(
    network: str, losses: list[Loss], networks: Networks, batch: Batch, alpha: jax.Array
) -> tuple[Variables, Outcome]:
    """The gradient of the losses' sum with respect to one network's parameters."""

    def total(params: Variables) -> tuple[jax.Array, Outcome]:
        current = {**networks, network: {**networks[network], "params": params}}
        value = jnp.zeros(())
        terms: Terms = {}
        state: Variables = {}
        for loss in losses:
            outcome = loss.compute(current, batch, alpha)
            value += loss.every * outcome.value
            terms.update(outcome.terms)
            state.update(outcome.state or {})
        return value, Outcome(value, terms, state)

    return jax.grad(total, has_aux=True)(networks[network]["params"])


def _descend(
    state: TrainState, update: Update, grads: Variables, mutable: Variables, pace: jax.Array
) -> TrainState:
    name = update.network
    params, optimiser = dict(state.networks[name]["params"]), dict(state.optimisers[name])
    for layer, rate in (update.rates or dict.fromkeys(params, 1.0)).items():
        change, optimiser[layer] = update.optimiser.update(
            grads[layer], optimiser[layer], params[layer]
        )
        params[layer] = optax.apply_updates(params[layer], optax.tree.scale(rate * pace, change))
    return state._replace(
        networks={**state.networks, name: {**state.networks[name], **mutable, "params": params}},
        optimisers={**state.optimisers, name: optimiser},
    )


def train_step(
    method: Method,
    average_decay: float,
    stage: Stage,
    state: TrainState,
    batch: Batch,
    due: frozenset[int],
    axis_name: str | None = None,
) -> tuple[TrainState, Terms]:
    """Applies the method's updates in order, then moves the average.

    Under `jax.jit` this is written for the whole batch, and XLA adds the communication. Under
    `jax.pmap` it sees one device's share, and `axis_name` says what to average over.
    """
    alpha = jnp.asarray(stage.alpha(state.step))
    terms = {}
    for update in method.updates:
        if losses := [loss for loss in update.losses if loss.every in due]:
            grads, outcome = gradients(update.network, losses, state.networks, batch, alpha)
            if axis_name:
                grads, outcome = jax.lax.pmean((grads, outcome), axis_name)
            state = _descend(state, update, grads, outcome.state or {}, stage.pace(state.step))
            terms.update({f"{update.network}_{k}": v for k, v in outcome.terms.items()})
    # The average forgets faster early in a stage, or it would remember untrained layers.
    age = state.step - stage.start
    decay = jnp.minimum(average_decay, (1 + age) / (10 + age))
    average = optax.incremental_update(state.networks[method.product], state.average, 1 - decay)
    return state._replace(step=state.step + 1, average=average), terms


def compile_step(
    method: Method, stage: Stage, average_decay: float, devices: Devices
) -> Callable[[TrainState, Batch, int], tuple[TrainState, Terms]]:
    """The step as a function of the state, which it consumes, the batch and the step number."""
    jitted = runtime.jit(
        functools.partial(train_step, method, average_decay),
        static_argnums=3,
        donate_argnums=1,
        in_shardings=(devices.replicated, devices.replicated, devices.split),
        out_shardings=devices.replicated,
    )
    due = functools.cache(lambda phase: due_periods(method, phase))
    cycle = math.lcm(*due(0))
    # Hosts compare what they place, and would find a float64 unequal to its float32.
    narrowed = jax.tree.map(lambda x: np.asarray(x, jnp.result_type(x)), stage)
    timing = jax.device_put(narrowed, devices.replicated)
    return lambda state, batch, step: jitted(timing, state, batch, due(step % cycle))
