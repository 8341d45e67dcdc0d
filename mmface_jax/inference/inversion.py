"""From a real face to a generator's latent (Age-cGAN, section 2.2), and on to its weights."""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from mmface_jax.faces import recognise
from mmface_jax.nn import runtime
from mmface_jax.optim import lbfgsb

BOUND = 3.0
_TUNING_STEPS, _TUNING_RATE = 60, 0.01


class Objective(NamedTuple):
    """The weights of the squared distances in pixels, in SFace's embedding and from z = 0."""

    pixels: float
    identity: float
    prior: float = 0.0


PIXEL, IDENTITY = Objective(1.0, 0.0), Objective(0.0, 1.0)
COMBINED = Objective(1.0, 0.03)


class Target(NamedTuple):
    """A face in [-1, 1] at the model's size, its embedding, and its encoded conditions."""

    face: Any
    embedding: Any
    conditions: Any


@dataclasses.dataclass(frozen=True)
class Inverter:
    """One modality of a generator. Equal ones share their compiled programs."""

    generator: nn.Module
    modality: int
    alpha: float
    template: tuple[tuple[float, float], ...]

    def paint(self, variables: Any, latent: jax.Array, conditions: jax.Array) -> Any:
        """One face, in every modality."""
        faces: Any = self.generator.apply(variables, latent[None], conditions[None], self.alpha)
        return [face[0] for face in faces]

    def embed(self, weights: Any, faces: jax.Array) -> jax.Array:
        framed = recognise.reframe((faces + 1) * 127.5, np.array(self.template))
        return recognise.shared().embed(weights, framed)

    def cost(
        self, objective: Objective, variables: Any, weights: Any, target: Target, latent: jax.Array
    ) -> jax.Array:
        face = self.paint(variables, latent, target.conditions)[self.modality]
        total = objective.pixels * jnp.square(face - target.face).mean()
        if objective.identity:
            embedding = self.embed(weights, face[None])[0]
            total += objective.identity * jnp.square(embedding - target.embedding).sum()
        return total + objective.prior * jnp.square(latent).mean()


@functools.cache
def searcher(inverter: Inverter, objective: Objective) -> Any:
    """(variables, SFace's weights, targets, starts, iterations) to a batch of `lbfgsb.Result`."""

    def search(variables: Any, weights: Any, targets: Target, starts: Any, iterations: Any) -> Any:
        def one(target: Target, start: jax.Array) -> lbfgsb.Result:
            cost = functools.partial(inverter.cost, objective, variables, weights, target)
            return lbfgsb.run(cost, start, -BOUND, BOUND, iterations=iterations)

        return jax.vmap(one)(targets, starts)

    return runtime.jit(search)


@functools.cache
def tuner(inverter: Inverter) -> Any:
    """(variables, target, latent) to the variables of a generator for that one face.

    This is pivotal tuning (Roich et al., arXiv:2106.05744).
    """

    def tune(variables: Any, target: Target, latent: jax.Array) -> Any:
        def loss(params: Any) -> jax.Array:
            faces = inverter.paint({**variables, "params": params}, latent, target.conditions)
            error = faces[inverter.modality] - target.face
            edges = sum(jnp.abs(jnp.diff(error, axis=axis)).mean() for axis in (0, 1))
            return jnp.abs(error).mean() + edges

        start = variables["params"]
        # Steps are relative to each kernel, so one rate suits any way of scaling weights.
        sizes = jax.tree.map(lambda x: jnp.sqrt(jnp.square(x).mean()) * (x.ndim > 1), start)
        adam = optax.scale_by_adam(0.8, 0.99)

        def step(index: jax.Array, carry: Any) -> Any:
            params, state = carry
            change, state = adam.update(jax.grad(loss)(params), state)
            pace = _TUNING_RATE * jnp.minimum(
                (index + 1) / 5, 2 * (1 - index / _TUNING_STEPS)
            ).clip(0, 1)
            return jax.tree.map(
                lambda x, dx, size: x - pace * size * dx, params, change, sizes
            ), state

        params, _ = jax.lax.fori_loop(0, _TUNING_STEPS, step, (start, adam.init(start)))
        return {**variables, "params": params}

    return runtime.jit(tune)
