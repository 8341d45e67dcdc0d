"""SFace (Zhong et al., arXiv:2205.12010) in JAX, run from its ONNX file, and differentiable."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from mmface_jax.faces.align import similarity
from mmface_jax.faces.onnx_graph import Graph
from mmface_jax.io.weights import Weights
from mmface_jax.nn.variables import Params

SFACE = Weights(
    "opencv/face_recognition_sface",
    "face_recognition_sface_2021dec.onnx",
    ("face_recognition_sface_2021dec.onnx", "face_recognition_sface_2021dec_int8bq.onnx"),
    sha256="0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)
SIZE = 112
SAME_PERSON = 0.363
"""The cosine above which its authors call two faces the same person."""

LANDMARKS = (
    np.array(
        [
            [38.2946, 51.6963],
            [73.5318, 51.5014],
            [56.0252, 71.7366],
            [41.5493, 92.3655],
            [70.7299, 92.2041],
        ]
    )
    / SIZE
)
"""Where it expects the five landmarks, as fractions of the side."""


class Recogniser:
    """Maps aligned faces to unit vectors whose dot product says how alike two people are."""

    def __init__(self) -> None:
        self.graph = Graph.read(SFACE.path())
        self.weights = self.graph.weights

    def embed(self, weights: Params, faces: jax.Array) -> jax.Array:
        """[n, 112, 112, 3] RGB from 0 to 255, to [n, 128]."""
        features = self.graph.apply(weights, faces)
        return jnp.asarray(features / jnp.linalg.norm(features, axis=-1, keepdims=True))


@functools.cache
def shared() -> Recogniser:
    return Recogniser()


def reframe(faces: jax.Array, template: np.ndarray) -> jax.Array:
    """Upright faces whose landmarks lie on `template`, in the frame that SFace expects."""
    size = faces.shape[1]
    matrix = similarity(template * size, LANDMARKS * SIZE)
    scale = np.hypot(*matrix[0, :2])
    shift = LANDMARKS.mean(0) * SIZE - scale * template.mean(0) * size
    # The padding is black, because repeating the edge makes strangers look alike to SFace.
    faces = jax.image.scale_and_translate(
        faces,
        (len(faces), SIZE, SIZE, faces.shape[-1]),
        (1, 2),
        jnp.full(2, scale),
        jnp.asarray(shift[::-1]),
        "linear",
    )
    return jnp.broadcast_to(faces, (len(faces), SIZE, SIZE, 3))
