"""A user's own face recogniser, such as an ArcFace, run from its ONNX file by OpenCV."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from mmface_jax.errors import UserError
from mmface_jax.faces.recognise import SIZE

if TYPE_CHECKING:
    from onnx import GraphProto, ValueInfoProto

_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_SCALING = {"Add", "BatchNormalization", "Div", "Mul", "Sub"}
_PASSING = {"Cast", "Identity", "Transpose"}


class OnnxRecogniser:
    """Maps a face in ArcFace's frame to a unit vector.

    Args:
        pixels: The channel order, and the values of black and white, such as "bgr,-1,1". No file
            records them. By default they are InsightFace's: RGB from -1 to 1, or from 0 to 255 if
            the network begins by scaling its input.
    """

    def __init__(self, path: Path, pixels: str = "") -> None:
        import onnx  # Slow to import.
        from google.protobuf.message import DecodeError

        self.path = path
        if not path.is_file():
            raise UserError(f"{path} is not a file. --recogniser takes a recogniser's ONNX file.")
        try:
            model = onnx.load(path, "protobuf")
        except (DecodeError, onnx.checker.ValidationError) as error:
            raise self._unusable(f"it is not a whole ONNX model ({error})") from None
        image = self._only_input(model.graph)
        _widen(model.graph)
        self._shape, self._channel_axis = self._layout(image)
        self.pixels = pixels or ("rgb,0,255" if _scales(model.graph, image.name) else "rgb,-1,1")
        parts = re.fullmatch(f"(rgb|bgr),{_NUMBER},{_NUMBER}", self.pixels.lower())
        if not parts or float(parts[2]) == float(parts[3]):
            raise UserError(
                f"--recogniser-pixels is '{pixels}'. Give rgb or bgr, and the values of black and "
                "white, such as bgr,-1,1."
            )
        self._order, self._black, self._white = parts[1], float(parts[2]), float(parts[3])
        self._output = model.graph.output[0].name
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # Errors are raised too.
        try:
            self._network = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), "u1"))
            self(np.random.default_rng(0).uniform(0, 255, (SIZE, SIZE, 3)))
        except cv2.error as error:
            raise self._unusable(f"OpenCV cannot run it ({error.err.strip()})") from None

    def __call__(self, face: np.ndarray) -> np.ndarray:
        """Takes [size, size, 3] RGB from 0 to 255."""
        count, height, width = np.delete(self._shape, self._channel_axis).tolist()
        face = cv2.resize(face.astype(np.float32), (width, height))
        face = face[..., ::-1] if self._order == "bgr" else face
        batch = np.tile(self._black + face * ((self._white - self._black) / 255), (count, 1, 1, 1))
        self._network.setInput(np.ascontiguousarray(np.moveaxis(batch, 3, self._channel_axis)))
        output = self._network.forward(self._output)
        vector = output.reshape(count, -1)[0].astype(np.float32)
        if output.ndim == 3 or not 1 < len(vector) == max(output.shape):  # Detectors give 3 axes.
            raise self._unusable(f"its first output is {list(output.shape)}, not an embedding")
        if not 0 < (length := np.linalg.norm(vector)) < np.inf:
            raise self._unusable(f"its embedding is 0 or not finite, given pixels {self.pixels}")
        return np.asarray(vector / length)

    def _only_input(self, graph: "GraphProto") -> "ValueInfoProto":
        # Old exports list their weights as inputs too, even some that nothing uses.
        used = {name for node in graph.node for name in node.input}
        needed = used - {tensor.name for tensor in graph.initializer}
        inputs: list[ValueInfoProto] = [value for value in graph.input if value.name in needed]
        if len(inputs) != 1 or not graph.output:
            raise self._unusable(f"it takes {len(inputs)} inputs, not one image")
        del graph.input[:]
        graph.input.extend(inputs)
        return inputs[0]

    def _layout(self, image: "ValueInfoProto") -> tuple[list[int], int]:
        """The input's shape, with each free size chosen, and which axis has the channels."""
        shape = [max(axis.dim_value, 0) for axis in image.type.tensor_type.shape.dim]
        if len(shape) != 4 or 3 not in (shape[1], shape[3]):
            raise self._unusable(f"its input is {shape}, not a batch of colour images")
        return [shape[0] or 1, *(size or SIZE for size in shape[1:])], 1 if shape[1] == 3 else 3

    def _unusable(self, reason: str) -> UserError:
        return UserError(
            f"{self.path} cannot be used, because {reason}. Give --recogniser an ONNX file that "
            "maps an aligned face to an embedding."
        )


def _widen(graph: "GraphProto") -> None:
    """Turns float16 into float32, because OpenCV runs few operators on float16."""
    from onnx import TensorProto, numpy_helper

    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for attribute in attributes:
        if (attribute.name, attribute.i) == ("to", TensorProto.FLOAT16):
            attribute.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _scales(graph: "GraphProto", name: str) -> bool:
    """Whether the first thing that the network does with the value `name` is to scale it."""
    for node in graph.node:
        if name in node.input:
            if node.op_type not in _PASSING:
                return node.op_type in _SCALING
            name = node.output[0]
    return False
