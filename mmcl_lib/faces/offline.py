"""YuNet for machines that cannot download it, from the weights inside its makers' `yuface` package.

They are the published file's weights to three digits. `yuface`'s own code would run them at half of
OpenCV's speed, one photo at a time, and round the landmarks to whole pixels.
"""

import ctypes
import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import yuface
from onnx import NodeProto, TensorProto, helper, numpy_helper

LIBRARY, TABLE = {
    "linux": ("libfacedetection.so", "param_pConvInfo"),
    "win32": ("facedetection.dll", "?param_pConvInfo@@3PAUConvInfoStruct_@@A"),
}[sys.platform]
HEADS = {"cls": 1, "bbox": 4, "obj": 1, "kps": 10}  # with their channels, in the table's order


class Convolution(ctypes.Structure):
    """A row of the library's table of layers."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("inputs", "outputs")),
        *((name, ctypes.c_bool) for name in ("depthwise", "pointwise", "relu")),
        *((name, ctypes.POINTER(ctypes.c_float)) for name in ("weights", "biases")),
    )

    def kernel(self) -> np.ndarray:
        """(outputs, inputs, height, width)."""
        if self.depthwise:
            return np.ctypeslib.as_array(self.weights, (3, 3, 1, self.outputs)).transpose(3, 2, 0, 1)
        return np.ctypeslib.as_array(self.weights, (self.outputs, self.inputs, 1, 1))


def as_onnx() -> bytes:
    """The network as `cv2.FaceDetectorYN` reads it."""
    library = ctypes.CDLL(str(Path(yuface.__file__).with_name(LIBRARY)))
    first, *table = (Convolution * 53).in_dll(library, TABLE)
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def node(operation: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        names = [given if isinstance(given, str) else constant(given) for given in inputs]
        nodes.append(helper.make_node(operation, names, [name or f"node {len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(array: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(array, f"constant {len(constants)}"))
        return constants[-1].name

    def conv(planes: str, layer: Convolution, kernel: np.ndarray, stride: int = 1) -> str:
        side, biases = kernel.shape[-1], np.ctypeslib.as_array(layer.biases, (layer.outputs,))
        shape: Any = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4, "strides": [stride] * 2}
        planes = node("Conv", planes, kernel, biases, group=layer.outputs if layer.depthwise else 1, **shape)
        return node("Relu", planes) if layer.relu else planes

    def units(planes: str, *numbers: int) -> str:
        """Each is two rows of the table: a pointwise convolution, then a depthwise one."""
        for number in numbers:
            for layer in table[2 * number : 2 * number + 2]:
                planes = conv(planes, layer, layer.kernel())
        return planes

    def halved(planes: str) -> str:
        return node("MaxPool", planes, kernel_shape=[2, 2], strides=[2, 2])

    def doubled(planes: str) -> str:
        return node("Resize", planes, "", np.array([1, 1, 2, 2], np.float32), mode="nearest")

    # The library stores the first layer as a pointwise one, over each pixel's 3 × 3 × 3 surroundings.
    planes = conv("input", first, first.kernel()[:, :27].reshape(-1, 3, 3, 3).transpose(0, 3, 1, 2), stride=2)
    fine = units(halved(units(halved(units(planes, 0)), 1, 2, 3, 4)), 5, 6)
    middle = units(halved(fine), 7, 8)
    coarse = units(halved(middle), 9, 10, 13)
    middle = units(node("Add", middle, doubled(coarse)), 12)
    fine = units(node("Add", fine, doubled(middle)), 11)

    outputs, levels = [], {8: fine, 16: middle, 32: coarse}
    for number, (head, stride) in enumerate(product(HEADS, levels), start=14):
        planes = node("Transpose", units(levels[stride], number), perm=[0, 2, 3, 1])
        rows = node("Reshape", planes, np.array([1, -1, HEADS[head]]))
        name = node("Sigmoid" if head in ("cls", "obj") else "Identity", rows, name=f"{head}_{stride}")
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, HEADS[head]]))
    image = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 640, 640])
    graph = helper.make_graph(nodes, "YuNet", [image], outputs, constants)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7
    ).SerializeToString()
