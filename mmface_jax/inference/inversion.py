"""GAN inversion by optimisation: Age-cGAN's latent search (section 2.2), and pivotal tuning."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from mmface_jax.data.batch import Array
from mmface_jax.faces import recognise
from mmface_jax.methods.base import Images
from mmface_jax.methods.gan import generate
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import Params, Variables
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
    """A face in [-1, 1] at the model's size, its SFace embedding, and its encoded conditions."""

    face: Array
    embedding: Array
    conditions: Array


@dataclasses.dataclass(frozen=True)
class Problem:
    """The inversion of one modality of a generator. Weights are arguments, never fields."""

    generator: nn.Module
    modality: int
    alpha: float
    template: tuple[tuple[float, float], ...]

    def apply(self, variables: Variables, latent: Array, conditions: Array) -> Images:
        """One face, in every modality."""
        inputs = jnp.asarray(latent)[None], jnp.asarray(conditions)[None]
        return tuple(x[0] for x in generate(self.generator, variables, *inputs, self.alpha))

    def embed(self, sface: Params, faces: Array) -> jax.Array:
        framed = recognise.reframe((jnp.asarray(faces) + 1) * 127.5, np.array(self.template))
        return recognise.shared().embed(sface, framed)

    def search(
        self, objective: Objective, variables: Variables, sface: Params, targets: Target,
        starts: Array, iterations: int,
    ) -> lbfgsb.Result:  # fmt: skip
        """Runs L-BFGS-B for a batch of targets at once."""

        def cost(target: Target, latent: jax.Array) -> jax.Array:
            face = self.apply(variables, latent, target.conditions)[self.modality]
            total = objective.pixels * jnp.square(face - target.face).mean()
            if objective.identity:
                embedding = self.embed(sface, face[None])[0]
                total += objective.identity * jnp.square(embedding - target.embedding).sum()
            return total + objective.prior * jnp.square(latent).mean()

        def one(target: Target, start: jax.Array) -> lbfgsb.Result:
            own = functools.partial(cost, target)
            return lbfgsb.run(own, start, -BOUND, BOUND, iterations=iterations)

        return jax.vmap(one)(targets, jnp.asarray(starts))

    def tune(self, variables: Variables, target: Target, latent: Array) -> Variables:
        """Fits the generator to one face by pivotal tuning, or PTI (arXiv:2106.05744)."""

        def loss(params: Params) -> jax.Array:
            faces = self.apply({**variables, "params": params}, latent, target.conditions)
            error = faces[self.modality] - target.face
            edges = sum(jnp.abs(jnp.diff(error, axis=axis)).mean() for axis in (0, 1))
            return jnp.abs(error).mean() + edges

        start = variables["params"]
        # Steps are relative to each kernel, so one rate suits any way of scaling weights.
        sizes = jax.tree.map(lambda x: jnp.sqrt(jnp.square(x).mean()) * (x.ndim > 1), start)
        adam = optax.scale_by_adam(0.8, 0.99)

        def step(index: int, carry: tuple[Params, optax.OptState]) -> tuple[Params, optax.OptState]:
            params, state = carry
            change, state = adam.update(jax.grad(loss)(params), state)
            ramp = jnp.minimum((index + 1) / 5, 2 * (1 - index / _TUNING_STEPS)).clip(0, 1)
            rate = _TUNING_RATE * ramp
            return jax.tree.map(lambda x, dx, s: x - rate * s * dx, params, change, sizes), state

        params, _ = jax.lax.fori_loop(0, _TUNING_STEPS, step, (start, adam.init(start)))
        return {**variables, "params": params}


class Programs(NamedTuple):
    """A `Problem`'s methods, compiled."""

    apply: Callable[[Variables, Array, Array], Images]
    embed: Callable[[Params, Array], jax.Array]
    search: Callable[[Objective, Variables, Params, Target, Array, int], lbfgsb.Result]
    tune: Callable[[Variables, Target, Array], Variables]


@functools.cache
def compiled(problem: Problem) -> Programs:
    """Equal problems share their programs, so that no photo traces the networks again."""
    return Programs(
        runtime.jit(problem.apply),
        runtime.jit(problem.embed),
        runtime.jit(problem.search, static_argnums=0),
        runtime.jit(problem.tune),
    )
