"""Storing an ONNX model's weights in 8 bits. It still computes in floats."""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

FEWEST_VALUES = 4096  # rounding a smaller matrix would save next to nothing
FEWEST_SHARING = 16  # values to a scale, which takes the room of four
COLOURS = 3  # the kernel that reads them is small, and rounding it moves answers more than any other
# A server that computes in 8 or 7 bits has rounded its weights to one of these already, and then nothing more is lost.
HIGHEST_LEVELS = (127, 63)
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


def _rounded(
    values: NDArray[np.float32], axis: int, highest: int
) -> tuple[float, NDArray[np.int8], NDArray[np.float32]]:
    """Return the squared error, the levels, and the size of a step at each place along the axis."""
    others = tuple(other_axis for other_axis in range(values.ndim) if other_axis != axis)
    steps = np.maximum(np.abs(values).max(axis=others, keepdims=True) / highest, np.finfo(np.float32).tiny)
    levels = np.round(values / steps)
    return float(np.square(levels * steps - values).sum()), levels.astype(np.int8), steps


def store_in_8_bits(model: onnx.ModelProto) -> None:
    """Each matrix has a scale for each row or for each column, whichever loses less."""
    graph, restoring = model.graph, []
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in list(graph.initializer):
        is_matrix = len(tensor.dims) == 2 or (tensor.name in kernels and tensor.dims[1] > COLOURS)
        if not is_matrix or tensor.data_type not in FLOATS or np.prod(tensor.dims) < FEWEST_VALUES:
            continue
        values, name, kind = numpy_helper.to_array(tensor).astype(np.float32), tensor.name, tensor.data_type
        axes = [axis for axis in (0, values.ndim - 1) if values.size >= FEWEST_SHARING * values.shape[axis]]
        if not axes:
            continue
        choices = (_rounded(values, axis, highest) for axis in axes for highest in HIGHEST_LEVELS)
        _, levels, steps = min(choices, key=lambda choice: choice[0])
        tensor.CopyFrom(numpy_helper.from_array(levels, f"{name}.levels"))
        graph.initializer.append(numpy_helper.from_array(steps, f"{name}.steps"))
        # Not DequantizeLinear, with which ONNX Runtime rounds the layer's inputs too, and doubles the error.
        restoring += [
            helper.make_node("Cast", [f"{name}.levels"], [f"{name}.floats"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.floats", f"{name}.steps"], [f"{name}.scaled"]),
            helper.make_node("Cast", [f"{name}.scaled"], [name], to=kind),
        ]
    nodes = [*restoring, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
