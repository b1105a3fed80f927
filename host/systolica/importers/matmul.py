"""A matrix product as a graph."""

import numpy as np
from numpy.typing import DTypeLike

from systolica_hdl.errors import SystolicaError

from ..ir import FLOAT32, Builder, Graph, IOTensor, Tensor, Unsupported, is_bfloat16
from ..ops.matmul import ArrayMatMul


def matmul_graph(a_shape: tuple[int, ...], a_dtype: DTypeLike, b: np.ndarray) -> Graph:
    """`a @ b`, where `a` is the graph's input and `b` a constant matrix.

    Each may be int8, uint8, int16 or uint16, and then sums wrap as numpy's int32 does. Or both
    are floats, and the sums are float32.
    """
    if len(a_shape) < 2 or b.ndim != 2 or a_shape[-1] != b.shape[0]:
        raise SystolicaError(
            f"cannot multiply shapes {tuple(a_shape)} and {b.shape}: "
            "b must be a matrix with a row for each column of a"
        )
    given = stored = np.dtype(a_dtype)
    floats = [dtype.kind == "f" or is_bfloat16(dtype) for dtype in (given, b.dtype)]
    op = ArrayMatMul()
    if all(floats):
        stored = given if is_bfloat16(given) else FLOAT32
        b, op = b.astype(FLOAT32), ArrayMatMul.of_floats()
    elif any(floats):
        raise SystolicaError(
            f"cannot multiply {given} by {b.dtype}; make the integers floats, with "
            "astype(np.float32), for a chip with bfloat16"
        )
    builder, a = Builder(), Tensor("a", tuple(a_shape), stored)
    builder.begin("matmul", "MATMUL")
    try:
        c = builder.add(op, a, Tensor.constant("b", b))
    except Unsupported as problem:
        raise SystolicaError(f"cannot multiply {given} by {b.dtype}: {problem}") from problem
    return builder.graph([IOTensor("a", a, given)], [IOTensor.of(c, "c")])
