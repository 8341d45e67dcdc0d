"""Runs a feature network over many images."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from mmface_jax.evaluation.networks import dinov2, inception, lpips
from mmface_jax.faces import recognise
from mmface_jax.faces.onnx_recogniser import OnnxRecogniser
from mmface_jax.io.weights import digest
from mmface_jax.methods.colour import as_colour
from mmface_jax.nn import runtime
from mmface_jax.nn.pretrained import read_weights
from mmface_jax.nn.variables import Params

Extract = Callable[[np.ndarray], np.ndarray]


def resize(images: jax.Array, size: int) -> jax.Array:
    """A bilinear, antialiased resize, to float32."""
    shape = (len(images), size, size, images.shape[-1])
    return jnp.asarray(jax.image.resize(images.astype(jnp.float32), shape, "bilinear"))


class Extractor:
    """Applies `function(weights, images)` to uint8 images, in batches of one size."""

    def __init__(
        self, name: str, function: Callable[..., jax.Array], weights: object, cpu_batch: int = 64
    ) -> None:
        self.name, self._function = name, runtime.jit(function)
        self._weights = jax.device_put(weights)
        self._batch = cpu_batch if jax.default_backend() == "cpu" else 128

    def __call__(self, images: np.ndarray) -> np.ndarray:
        results: list[jax.Array] = []
        starts = range(0, len(images), self._batch)
        for start in tqdm(starts, self.name, unit=" batches", disable=None, leave=False):
            batch = images[start : start + self._batch]
            batch = np.pad(batch, ((0, self._batch - len(batch)), (0, 0), (0, 0), (0, 0)))
            results.append(self._function(self._weights, batch))
            jax.block_until_ready(results[-2:-1])  # One batch is queued, and no more.
        return np.concatenate(results)[: len(images) * len(results[0]) // self._batch]


class Network(Protocol):
    """A choice of features. Its `digest` covers all that they depend on, apart from the images."""

    @property
    def digest(self) -> bytes: ...

    def describe(self) -> dict[str, str]: ...

    def extractor(self) -> Extract: ...


@dataclasses.dataclass(frozen=True)
class InceptionChoice:
    """Which features FID is computed on. Figures from different choices are not comparable."""

    weights_2015: Path | None = None
    size: int = inception.SIZE

    @property
    def path(self) -> Path:
        return self.weights_2015 or inception.WEIGHTS.path()

    @property
    def digest(self) -> bytes:
        return ascii((digest(self.path), self.size, self.weights_2015 is None)).encode()

    def describe(self) -> dict[str, str]:
        name = f"2015 ({self.path.name})" if self.weights_2015 else inception.WEIGHTS.repository
        return {"weights": name, "resize": f"bilinear to {self.size} px"}

    def extractor(self) -> Extractor:
        network = inception.Inception(like_2015=self.weights_2015 is not None)

        def features(params: Params, images: jax.Array) -> jax.Array:
            x = resize(images, self.size) / 127.5 - 1
            return network.bind({"params": params})(as_colour(x))

        params = read_weights(self.path, network, inception.EPSILON)
        return Extractor("Inception", features, params, cpu_batch=32)


class Dinov2Choice:
    @property
    def digest(self) -> bytes:
        return ascii((digest(dinov2.WEIGHTS.path()), dinov2.SIZE)).encode()

    def describe(self) -> dict[str, str]:
        return {"weights": dinov2.WEIGHTS.repository, "resize": f"bilinear to {dinov2.SIZE} px"}

    def extractor(self) -> Extractor:
        return dinov2_tokens()


@dataclasses.dataclass(frozen=True)
class RecogniserChoice:
    """Unit embeddings of faces that are framed by `template`, by SFace or by the user's `own`."""

    template: np.ndarray
    own: OnnxRecogniser | None = None

    @property
    def digest(self) -> bytes:
        path = self.own.path if self.own else recognise.SFACE.path()
        return ascii((digest(path), self.template.tolist(), self.describe())).encode()

    def describe(self) -> dict[str, str]:
        own = self.own
        return {"recogniser": f"{own.path.name} (pixels {own.pixels})" if own else "SFace"}

    def extractor(self) -> Extract:
        return functools.partial(self._embed, self.own) if self.own else identities(self.template)

    def _embed(self, own: OnnxRecogniser, images: np.ndarray) -> np.ndarray:
        reframe = runtime.jit(functools.partial(recognise.reframe, template=self.template))
        bar = tqdm(images, own.path.name, unit=" faces", disable=None, leave=False)
        return np.stack([own(np.asarray(reframe(x[None].astype(np.float32)))[0]) for x in bar])


def dinov2_tokens() -> Extractor:
    """DINOv2-small's class token, of images resized to 112 px."""

    def tokens(params: Params, images: jax.Array) -> jax.Array:
        return dinov2.class_token(params, resize(images, dinov2.SIZE))

    return Extractor("DINOv2", tokens, dinov2.read_weights(dinov2.WEIGHTS.path()), cpu_batch=8)


def lpips_distances() -> Extractor:
    """LPIPS between images 0 and 1, 2 and 3, and so on."""
    network = lpips.Lpips()

    def distances(params: Params, images: jax.Array) -> jax.Array:
        return network.bind({"params": params})(
            resize(images, max(images.shape[1], lpips.MIN_SIZE))
        )

    return Extractor("LPIPS", distances, read_weights(lpips.WEIGHTS.path(), network))


def identities(template: np.ndarray) -> Extractor:
    """SFace's embeddings of faces that are framed by `template`."""
    recogniser = recognise.shared()

    def embed(weights: Params, images: jax.Array) -> jax.Array:
        return recogniser.embed(weights, recognise.reframe(images.astype(jnp.float32), template))

    return Extractor("SFace", embed, recogniser.weights)
