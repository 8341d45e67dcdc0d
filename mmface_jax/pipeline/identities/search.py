"""Finds people who look like nobody else, and keeps each of their faces recognisable.

Every similarity here is a cosine between SFace's embeddings.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from mmface_jax.faces import recognise
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.inference.inversion import Problem
from mmface_jax.inference.model import Model
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import Params, Variables
from mmface_jax.pipeline.identities.grid import draw_labels
from mmface_jax.pipeline.identities.poses import Poses

DISTINCT = 0.5
"""A reference is less alike than this to every earlier reference and every real face."""
SAME = 0.6
"""A face is at least this alike to its own reference, and less to all those others."""

# A recogniser that took no part accepts most faces that SFace finds as alike as the goal.
_GOAL, _STEPS, _RATE, _MOMENTUM = 0.78, 8, 0.6, 0.4
_POSE_SPREAD = 0.6
_SHORTLIST, _DRAWS, _ROUNDS = 16, 40, 20


class Person(NamedTuple):
    """A row per face, of which the first is the reference.

    Attributes:
        nearest: The reference's highest similarity to anyone else.
        lookalikes: How many candidates were rejected for looking like someone else.
        unsteady: How many were rejected because one of their faces did not stay theirs alone.
    """

    latents: np.ndarray
    labels: np.ndarray
    embeddings: np.ndarray
    nearest: float
    lookalikes: int
    unsteady: int

    @property
    def embedding(self) -> np.ndarray:
        return np.asarray(self.embeddings[0])

    @property
    def likeness(self) -> np.ndarray:
        """Each face's similarity to the reference."""
        return np.asarray(self.embeddings @ self.embedding)

    def among(self, others: np.ndarray) -> "Person | None":
        """This person, once compared with more embeddings, or None if they look like one."""
        nearest = max(self.nearest, _nearest(self.embedding, others))
        is_distinct = nearest < DISTINCT and _nearest(self.embeddings, others) < SAME
        return self._replace(nearest=nearest) if is_distinct else None


class _Candidate(NamedTuple):
    latents: np.ndarray
    embedding: np.ndarray
    nearest: float
    steadiness: float


class Search:
    """Finds people for the rows of `grid`. It judges them in the modality numbered `modality`."""

    def __init__(self, model: Model, grid: np.ndarray, modality: int) -> None:
        self.model, self.grid, self.poses = model, grid, Poses(model, grid)
        cells = model.schema.ordered(model.schema.encode(grid))
        self._changes = cells - cells[0]
        self._order = np.abs(self._changes).sum(1).argsort(kind="stable")
        template = model.file.domain.template or tuple(map(tuple, TEMPLATE.tolist()))
        programs = _compiled(Problem(model.network, modality, model.file.alpha, template))
        weights = model.variables, jax.device_put(recognise.shared().weights)
        self._embed, self._slope = (functools.partial(program, *weights) for program in programs)

    def find(self, rng: np.random.Generator, others: np.ndarray) -> Person | None:
        """Someone unlike the embeddings `others`, or None if the model has nobody left to give."""
        lookalikes = unsteady = 0
        for _ in range(_ROUNDS):
            # The candidates share their labels, or choosing among them would skew the set.
            labels = draw_labels(self.model, self.grid, rng)
            poses = _POSE_SPREAD * rng.standard_normal((len(labels), self.poses.size))
            poses[0] = 0
            labels = self.poses.labels(labels, poses)
            conditions, shortlist = self.model.schema.encode(labels), []
            for candidate in self._candidates(rng, conditions, poses, others):
                lookalikes += candidate is None
                shortlist += [candidate] if candidate else []
                if len(shortlist) == _SHORTLIST:
                    break
            if not shortlist:
                continue
            latents, reference, nearest, _ = max(shortlist, key=lambda one: one.steadiness)
            latents, embeddings = self._steer_all(latents, conditions, reference)
            person = Person(latents, labels, embeddings, nearest, lookalikes, unsteady)
            if person.likeness.min() >= SAME and person.among(others):
                return person
            unsteady += 1
        return None

    def _candidates(
        self, rng: np.random.Generator, conditions: np.ndarray, poses: np.ndarray,
        others: np.ndarray,
    ) -> Iterator[_Candidate | None]:  # fmt: skip
        """Random people, with None in place of each who looks like one of `others`.

        Steadiness is the reference's similarity to its own most changed face.
        """
        furthest = self._order[-1]
        for _ in range(_DRAWS):
            latents = self.poses.latents(rng.standard_normal(self.model.latent_size), poses)
            reference = np.asarray(self._embed(latents[0], conditions[0]))
            if (nearest := _nearest(reference, others)) >= DISTINCT:
                yield None
            else:
                own = np.asarray(self._embed(latents[furthest], conditions[furthest])) @ reference
                yield _Candidate(latents, reference, nearest, own)

    def _steer_all(
        self, latents: np.ndarray, conditions: np.ndarray, reference: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Steers every face but the reference, the least changed first.

        Each starts from the corrections that its changes needed in the earlier faces.
        """
        steered, embeddings = latents.copy(), np.tile(reference, (len(latents), 1))
        for count, face in enumerate(self._order[1:], 1):
            done = self._order[:count]
            shares = np.linalg.lstsq(self._changes[done].T, self._changes[face])[0].clip(0, 1)
            start = latents[face] + shares @ (steered - latents)[done]
            steered[face], embeddings[face] = self._steer(start, conditions[face], reference)
        return steered, embeddings

    def _steer(
        self, latent: np.ndarray, conditions: np.ndarray, reference: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Moves a latent until its face is like the reference, and returns it with its embedding.

        This is Age-cGAN's identity-preserving optimisation, cut to a few steps. Their length is
        Polyak's, which needs no tuning to the generator's scale.
        """
        step = np.zeros_like(latent)
        for _ in range(_STEPS):
            slope, embedding = map(np.asarray, self._slope(latent, conditions, reference))
            slope, likeness = self.poses.without_pose(slope), embedding @ reference
            step = _MOMENTUM * step + _RATE * (1 - likeness) * slope / (slope @ slope + 1e-3)
            latent = latent + step
            if likeness >= _GOAL:
                break
        return latent, np.asarray(self._embed(latent, conditions))


def _nearest(embeddings: np.ndarray, others: np.ndarray) -> float:
    return float((others @ embeddings.T).max(initial=0))


@functools.cache
def _compiled(problem: Problem) -> tuple[Callable[..., jax.Array], Callable[..., list[jax.Array]]]:
    """A face's embedding, and the same after the gradient of its similarity to a reference."""

    def embed(
        variables: Variables, sface: Params, latent: jax.Array, conditions: jax.Array
    ) -> jax.Array:
        face = problem.apply(variables, latent, conditions)[problem.modality]
        return problem.embed(sface, face.clip(-1, 1)[None])[0]

    def slope(
        variables: Variables, sface: Params, latent: jax.Array, conditions: jax.Array,
        reference: jax.Array,
    ) -> list[jax.Array]:  # fmt: skip
        embedding, pull = jax.vjp(lambda z: embed(variables, sface, z, conditions), latent)
        return [*pull(reference), embedding]

    return runtime.jit(embed), runtime.jit(slope)
