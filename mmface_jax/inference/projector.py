"""Projects a real face into a generator, and renders it again under other conditions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from itertools import compress

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from mmface_jax.data.conditions import AGE, TOP, UNKNOWN
from mmface_jax.errors import UserError
from mmface_jax.faces import recognise
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.inference import inversion, transfer
from mmface_jax.inference.generator import TrainedGenerator
from mmface_jax.inference.inversion import Objective, Problem, Target
from mmface_jax.inference.portrait import Portrait
from mmface_jax.io import images
from mmface_jax.methods.encoder import Encoder, encoder_for
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import Params, Variables, to_variables

Progress = Callable[[float, str], object]
"""Called with the share that is done, and a description of what comes next."""

SEARCHES: dict[str, tuple[Objective, int]] = {
    "tuned": (Objective(1.0, 0.0, 0.02), 20),
    "encoder": (inversion.PIXEL, 0),
    "pixel": (inversion.PIXEL, 30),
    "identity": (inversion.IDENTITY, 30),
    "combined": (inversion.COMBINED, 30),
}
"""Each method's objective, and its iterations of L-BFGS-B."""

_CLOSE_UP = 128
_SURE = 3.0  # The logit of a 95% probability.
# These were chosen on 24 training faces. The picture's own detail hides part of any change, so the
# change is exaggerated, and then weakened again if SFace's similarity falls below `_KEPT`.
_OVERSHOOT, _TONE_GAIN, _TUNED_SHARE = 1.3, 1.6, 0.3
_KEPT, _WEAKEST = 0.7, 0.65


@dataclasses.dataclass(frozen=True)
class Inversion:
    """A portrait's labels, embedding and latent, and the generator's variables if it was tuned."""

    projector: "Projector"
    portrait: Portrait
    labels: np.ndarray
    embedding: np.ndarray
    latent: np.ndarray
    tuned: Variables | None = None

    @property
    def reconstruction(self) -> np.ndarray:
        """The generator's version of the face, with none of the picture's own pixels."""
        return self.faces(self.labels)[self.projector.problem.modality]

    def faces(self, labels: np.ndarray) -> list[np.ndarray]:
        """The inverted face under these labels, as uint8 in each modality."""
        faces = self._apply(self.tuned, self.projector.model.schema.encode(labels))
        return [images.to_uint8(face, 0, 255) for face in faces]

    def changed(self, labels: np.ndarray) -> tuple[Portrait, float]:
        """The picture with its face under other labels, and its similarity to the original."""
        projector, schema = self.projector, self.projector.model.schema
        real = (projector.face(self.portrait) + 1) * 127.5
        old, new = schema.encode(self.labels), schema.encode(labels)

        def own(variables: Variables | None, conditions: np.ndarray) -> np.ndarray:
            return self._apply(variables, conditions)[projector.problem.modality]

        if self.tuned is None:
            return self._pasted(transfer.replacement(real, own(None, new)))
        if (old == new).all():
            return self.portrait.with_image(self.portrait.image.copy()), 1.0

        def change(
            variables: Variables | None, spared: np.ndarray | None = None
        ) -> transfer.Change:
            after = own(variables, old + _OVERSHOOT * (new - old))
            return transfer.between(real, own(variables, old), after, spared)

        if any(kind != AGE for kind in compress(schema.kinds, labels != self.labels)):
            return self._pasted(change(self.tuned))
        # The tuned generator fits the face better, and the plain one has kept more wrinkles.
        pairs = zip(
            change(self.tuned, projector.template), change(None, projector.template), strict=True
        )
        motion, tone = (_TUNED_SHARE * tuned + (1 - _TUNED_SHARE) * plain for tuned, plain in pairs)
        result, similarity = self._pasted(transfer.Change(motion, _TONE_GAIN * tone))
        if similarity >= _KEPT:
            return result, similarity
        strength = max(_WEAKEST, (1 - _KEPT) / (1 - similarity))
        return self._pasted(transfer.Change(strength * motion, strength * _TONE_GAIN * tone))

    def _pasted(self, change: transfer.Change) -> tuple[Portrait, float]:
        result = transfer.apply(change, self.portrait)
        return result, float(self.projector.embed(result) @ self.embedding)

    def _apply(self, variables: Variables | None, conditions: np.ndarray) -> list[np.ndarray]:
        apply = self.projector.programs.apply
        faces = apply(variables or self.projector.model.variables, self.latent, conditions)
        return [(np.asarray(face).clip(-1, 1) + 1) * 127.5 for face in faces]


class Projector:
    """Inverts faces that are given in one of a model's modalities."""

    def __init__(self, model: TrainedGenerator, modality: int = 0) -> None:
        if not model.file.encoder:
            raise UserError(
                "This model has no encoder. Train one with `mmface encode RUN`, or RUN@STEP for a "
                "particular checkpoint. An export gets it when the run is exported again."
            )
        self.model, self.modality = model, model.file.domain.modalities[modality]
        self.template = np.array(model.file.domain.template or TEMPLATE)
        template = tuple(map(tuple, self.template.tolist()))
        self.problem = Problem(model.network, modality, model.file.alpha, template)
        self.programs = inversion.compiled(self.problem)
        self._encoder = jax.device_put(to_variables(model.file.encoder))
        self.sface = _recogniser_weights()

    def face(self, portrait: Portrait) -> np.ndarray:
        """The aligned face at the generator's size, in [-1, 1]."""
        crop = portrait.crop(self.model.resolution, self.modality.channels)
        return crop.astype(np.float32) / 127.5 - 1

    def embed(self, portrait: Portrait) -> np.ndarray:
        face = portrait.crop(_CLOSE_UP, 3).astype(np.float32) / 127.5 - 1
        return np.asarray(np.asarray(self.programs.embed(self.sface, face[None]))[0])

    def encode(self, face: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The encoder's latent and logits."""
        encode = _encoder_program(encoder_for(self.model.method), self.problem.modality)
        latent, logits = map(np.asarray, encode(self._encoder, face))
        return latent, logits

    def lacking(self, portrait: Portrait, wanted: np.ndarray) -> np.ndarray:
        """A mask of the `wanted` attributes that the face is taken to lack.

        A user who asks for an attribute probably sees that it is missing. So it counts as present
        only if the encoder is sure of that.
        """
        count = len(self.model.attributes)
        if (wanted[:count] == UNKNOWN).all():
            return np.zeros(len(wanted), bool)
        agreement = self.encode(self.face(portrait))[1][:count] * (2 * wanted[:count] - 1)
        return np.asarray(np.pad(agreement < _SURE, (0, len(wanted) - count)) & (wanted != UNKNOWN))

    def invert(
        self,
        portraits: Sequence[Portrait],
        known: Sequence[np.ndarray],
        method: str = "tuned",
        progress: Progress = lambda *_: None,
    ) -> list[Inversion]:
        """Inverts each portrait. The encoder fills in the labels that are not `known`."""
        if method not in SEARCHES:
            raise UserError(f"There is no '{method}' method. Choose from: {', '.join(SEARCHES)}.")
        model, faces = self.model, np.stack([self.face(portrait) for portrait in portraits])
        latents, logits = map(np.stack, zip(*map(self.encode, faces), strict=True))
        labels = np.where(np.equal(known, UNKNOWN), self.likeliest_labels(logits), known).astype(
            np.int8
        )
        embeddings = np.stack([self.embed(portrait) for portrait in portraits])
        targets = Target(faces, embeddings, model.schema.encode(labels))
        progress(0.1, "Searching for the face")
        objective, iterations = SEARCHES[method]
        if iterations:
            search = functools.partial(self.programs.search, objective, model.variables, self.sface)
            latents = np.asarray(search(targets, latents, iterations).x)
        found = []
        for index, portrait in enumerate(portraits):
            variables = None
            if method == "tuned":
                progress(0.3, "Tuning the generator to it")
                target = Target(*(field[index] for field in targets))
                variables = self.programs.tune(model.variables, target, latents[index])
            found.append(
                Inversion(
                    self, portrait, labels[index], embeddings[index], latents[index], variables
                )
            )
        return found

    def likeliest_labels(self, logits: np.ndarray) -> np.ndarray:
        schema = self.model.schema
        columns = list((logits[:, : len(schema.attributes)] > 0).T)
        for group in schema.groups:
            known, pool = self.model.file.trained_values(len(columns)), self.model.file.pool
            # The encoder was trained on balanced groups, so the data's prior is added back.
            usual = pool.counts @ (pool.rows[:, len(columns), None] == known)
            chances = softmax(logits[:, schema.spans[len(columns)]][:, known] + np.log(usual), 1)
            # On average, the median age is closer to the truth than the likeliest one.
            median = (chances.cumsum(1) < 0.5).sum(1)
            columns.append(known[median if group == AGE else chances.argmax(1)])
        scales = logits[:, schema.width - len(schema.scales) :].clip(-1, 1)
        columns += list(np.rint((scales.T + 1) * TOP / 2))
        return np.array(columns, np.int8).reshape(-1, len(logits)).T


@functools.cache
def _recogniser_weights() -> Params:
    weights: Params = jax.device_put(recognise.shared().weights)
    return weights


@functools.cache
def _encoder_program(encoder: Encoder, modality: int) -> Callable[..., list[jax.Array]]:
    alone = encoder.clone(modalities=encoder.modalities[modality : modality + 1])

    def encode(variables: Variables, face: jax.Array) -> list[jax.Array]:
        return [jnp.ravel(output) for output in alone.bind(variables)([face[None]])]

    return runtime.jit(encode)
