"""A matrix product as a graph."""

import numpy as np
from numpy.typing import DTypeLike

from systolica_hdl.errors import SystolicaError

from ..graph import FLOAT32, Conv, Graph, Port, Requantization, Tensor, is_bfloat16


def matmul_graph(a_shape: tuple[int, ...], a_dtype: DTypeLike, b: np.ndarray) -> Graph:
    """`a @ b`, where `a` is the graph's input and `b` a constant matrix.

    Each may be int8, uint8, int16 or uint16, and then sums wrap as numpy's int32 does. Or both
    are floats, and the sums are float32.
    """
    if not a_shape or b.ndim != 2 or a_shape[-1] != b.shape[0]:
        raise SystolicaError(
            f"cannot multiply shapes {tuple(a_shape)} and {b.shape}: "
            "b must be a matrix with a row for each column of a"
        )
    given = stored = np.dtype(a_dtype)
    floats = [dtype.kind == "f" or is_bfloat16(dtype) for dtype in (given, b.dtype)]
    sums: np.dtype = np.dtype(np.int32)
    how = Requantization()
    if all(floats):
        stored = given if is_bfloat16(given) else FLOAT32
        b, sums, how = b.astype(FLOAT32), FLOAT32, Requantization.of_floats()
    elif any(floats):
        raise SystolicaError(
            f"cannot multiply {given} by {b.dtype}; make the integers floats, with "
            "astype(np.float32), for a chip with bfloat16"
        )
    a = Tensor("a", tuple(a_shape), stored)
    c = Tensor("c", (*a_shape[:-1], b.shape[1]), sums)
    weights = b.T[:, None, None, :]
    return Graph(
        inputs=(Port(name=a.name, tensor=a, dtype=given),),
        outputs=(Port(name=c.name, tensor=c, dtype=c.dtype),),
        nodes=(Conv(layer="matmul", inputs=(a,), output=c, weights=weights, requantization=how),),
        layers={"matmul": "MATMUL"},
    )
