"""A real face inside a model: the inputs, and perhaps the weights, that reproduce it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from scipy.special import softmax

from mmface_jax.data.conditions import UNKNOWN
from mmface_jax.errors import UserError
from mmface_jax.faces import recognise
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.inference import inversion, transfer
from mmface_jax.inference.inversion import Inverter, Objective, Target
from mmface_jax.inference.model import Model
from mmface_jax.inference.portrait import Portrait
from mmface_jax.io import images
from mmface_jax.methods.encoder import Encoder, encoder_for
from mmface_jax.nn import runtime

Progress = Callable[[float, str], Any]
"""Told the share that is done, and what comes next."""

SEARCHES: dict[str, tuple[Objective, int]] = {
    "tuned": (Objective(1.0, 0.0, 0.02), 20),
    "encoder": (inversion.PIXEL, 0),
    "pixel": (inversion.PIXEL, 30),
    "identity": (inversion.IDENTITY, 30),
    "combined": (inversion.COMBINED, 30),
}
"""Each method's objective, and its iterations of L-BFGS-B."""

_CLOSE_UP = 128
_SURE = 3.0  # A logit: 95%.
# Chosen on 24 training faces. The picture's own detail hides part of any change, so the
# change is exaggerated, and then weakened again if SFace's similarity falls below `_KEPT`.
_OVERSHOOT, _TONE_GAIN, _TUNED_SHARE = 1.3, 1.6, 0.3
_KEPT, _WEAKEST = 0.7, 0.65


@dataclasses.dataclass(frozen=True)
class Likeness:
    """A portrait's labels, embedding and latent, and the generator's variables if it was tuned."""

    mirror: "Mirror"
    portrait: Portrait
    labels: np.ndarray
    embedding: np.ndarray
    latent: np.ndarray
    tuned: Any = None

    @property
    def reconstruction(self) -> np.ndarray:
        """The generator's own copy of the face, with none of the picture's pixels."""
        return self.faces(self.labels)[self.mirror.inverter.modality]

    def faces(self, labels: np.ndarray) -> list[np.ndarray]:
        """uint8, per modality."""
        painted = self._paint(self.tuned, self.mirror.model.schema.encode(labels))
        return [images.to_uint8(face, 0, 255) for face in painted]

    def changed(self, labels: np.ndarray) -> tuple[Portrait, float]:
        """The picture with its face under other labels, and its similarity to the original."""
        mirror, schema = self.mirror, self.mirror.model.schema
        real = (mirror.face(self.portrait) + 1) * 127.5
        old, new = schema.encode(self.labels), schema.encode(labels)

        def own(variables: Any, conditions: np.ndarray) -> np.ndarray:
            return self._paint(variables, conditions)[mirror.inverter.modality]

        if self.tuned is None:
            return self._put(transfer.replacement(real, own(None, new)))
        if (old == new).all():
            return self.portrait.showing(self.portrait.image.copy()), 1.0

        def change(variables: Any, spared: np.ndarray | None = None) -> transfer.Change:
            after = own(variables, old + _OVERSHOOT * (new - old))
            return transfer.between(real, own(variables, old), after, spared)

        if (labels != self.labels)[: len(schema.attributes)].any():
            return self._put(change(self.tuned))
        # The tuned generator fits the face better, and the plain one has kept more wrinkles.
        pairs = zip(change(self.tuned, mirror.template), change(None, mirror.template), strict=True)
        motion, tone = (_TUNED_SHARE * tuned + (1 - _TUNED_SHARE) * plain for tuned, plain in pairs)
        result, similarity = self._put(transfer.Change(motion, _TONE_GAIN * tone))
        if similarity >= _KEPT:
            return result, similarity
        strength = max(_WEAKEST, (1 - _KEPT) / (1 - similarity))
        return self._put(transfer.Change(strength * motion, strength * _TONE_GAIN * tone))

    def _put(self, change: transfer.Change) -> tuple[Portrait, float]:
        result = transfer.apply(change, self.portrait)
        return result, float(self.mirror.embed(result) @ self.embedding)

    def _paint(self, variables: Any, conditions: np.ndarray) -> list[np.ndarray]:
        paint = _jitted(self.mirror.inverter.paint)
        faces = paint(variables or self.mirror.model.variables, self.latent, conditions)
        return [(np.asarray(face).clip(-1, 1) + 1) * 127.5 for face in faces]


class Mirror:
    """Finds likenesses of faces that are given in one of a model's modalities."""

    def __init__(self, model: Model, modality: int = 0) -> None:
        if not model.file.encoder:
            raise UserError(
                "This model has no encoder. A run trains one last, for its best checkpoint: let "
                "`mmface train` finish, with encoder_pairs above 0, and give the run without @STEP."
            )
        self.model, self.modality = model, model.file.domain.modalities[modality]
        self.template = np.array(model.file.domain.template or TEMPLATE)
        template = tuple(map(tuple, self.template.tolist()))
        self.inverter = Inverter(model.method.generator, modality, model.file.alpha, template)
        self._encoder = jax.device_put(traverse_util.unflatten_dict(model.file.encoder, sep="."))
        self._weights = _recogniser_weights()

    def face(self, portrait: Portrait) -> np.ndarray:
        """As the generator would paint it: at its size, in [-1, 1]."""
        crop = portrait.crop(self.model.resolution, self.modality.channels)
        return crop.astype(np.float32) / 127.5 - 1

    def embed(self, portrait: Portrait) -> np.ndarray:
        face = portrait.crop(_CLOSE_UP, 3).astype(np.float32) / 127.5 - 1
        return np.asarray(_jitted(self.inverter.embed)(self._weights, face[None]))[0]

    def guess(self, face: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The encoder's latent and logits."""
        read = _reader(encoder_for(self.model.method), self.inverter.modality)
        return jax.device_get(read(self._encoder, face))

    def lacking(self, portrait: Portrait, wanted: np.ndarray) -> np.ndarray:
        """Which attributes the face is taken not to have as `wanted`, as a mask over the labels.

        Whoever asks for one probably sees it missing, so the encoder must be sure to disagree.
        """
        count = len(self.model.attributes)
        if (wanted[:count] == UNKNOWN).all():
            return np.zeros(len(wanted), bool)
        agreement = self.guess(self.face(portrait))[1][:count] * (2 * wanted[:count] - 1)
        return np.pad(agreement < _SURE, (0, len(wanted) - count)) & (wanted != UNKNOWN)

    def likenesses(
        self,
        portraits: Sequence[Portrait],
        known: Sequence[np.ndarray],
        method: str = "tuned",
        progress: Progress = lambda *_: None,
    ) -> list[Likeness]:
        """One per portrait. The encoder fills in the labels that are not `known`."""
        if method not in SEARCHES:
            raise UserError(f"There is no '{method}' method. Choose from: {', '.join(SEARCHES)}.")
        model, faces = self.model, np.stack([self.face(portrait) for portrait in portraits])
        latents, logits = map(np.stack, zip(*map(self.guess, faces), strict=True))
        labels = np.where(np.equal(known, UNKNOWN), self._labels(logits), known).astype(np.int8)
        embeddings = np.stack([self.embed(portrait) for portrait in portraits])
        targets = Target(faces, embeddings, model.schema.encode(labels))
        progress(0.1, "Searching for the face")
        objective, iterations = SEARCHES[method]
        if iterations:
            search = inversion.searcher(self.inverter, objective)
            latents = np.asarray(
                search(model.variables, self._weights, targets, latents, iterations).x
            )
        found = []
        for index, portrait in enumerate(portraits):
            variables = None
            if method == "tuned":
                progress(0.3, "Tuning the generator to it")
                target = Target(*(field[index] for field in targets))
                variables = inversion.tuner(self.inverter)(model.variables, target, latents[index])
            found.append(
                Likeness(
                    self, portrait, labels[index], embeddings[index], latents[index], variables
                )
            )
        return found

    def _labels(self, logits: np.ndarray) -> np.ndarray:
        schema = self.model.schema
        columns = list((logits[:, : len(schema.attributes)] > 0).T)
        start = len(columns)
        for group in schema.groups:
            known, pool = self.model.trained_values(len(columns)), self.model.file.pool
            # The encoder saw every group equally often, and people come as the data has them.
            usual = pool.counts @ (pool.rows[:, len(columns), None] == known)
            chances = softmax(logits[:, start + known] + np.log(usual), axis=1)
            # The median is nearer on average than the likeliest group.
            columns.append(known[(chances.cumsum(1) < 0.5).sum(1)])
            start += len(group.values)
        return np.array(columns, np.int8).reshape(-1, len(logits)).T


_jitted = functools.cache(runtime.jit)


@functools.cache
def _recogniser_weights() -> Any:
    return jax.device_put(recognise.shared().weights)


@functools.cache
def _reader(encoder: Encoder, modality: int) -> Any:
    alone = encoder.clone(modalities=encoder.modalities[modality : modality + 1])

    def read(variables: Any, face: jax.Array) -> Any:
        return jax.tree.map(jnp.ravel, alone.apply(variables, [face[None]]))

    return runtime.jit(read)
