"""Operators that have no gradient of their own, in terms of ones that have.

Most need nothing here: their decomposition serves. These would decompose into something that has
no gradient, or has a costly one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from systolica_hdl.isa import FLOAT_TERMS, Arithmetic, Reduction

from ..ir import FLOAT32, Builder, Operator, Requantization, Tensor, VectorOp, Window
from ..ops.conv import Conv, unfold
from ..ops.elementwise import ADD, MAX, MIN, MUL, Clip
from ..ops.matmul import ArrayMatMul, MatMul
from ..ops.movement import reshape
from ..ops.norm import LayerNorm
from ..ops.pool import AveragePool, MaxPool
from ..ops.reduce import ReduceMax, ReduceSum, VectorReduce
from ..ops.vector import VectorProgram
from ..ops.window_reduce import window_sums

_UNCHANGED = vars(Requantization.of_floats())


def _scaled(builder: Builder, x: Tensor, factor: Any) -> Tensor:
    return x if np.all(factor == 1) else builder.add(MUL, x, builder.constant(factor, FLOAT32))


def _matmul(builder: Builder, op: MatMul, a: Tensor, b: Tensor, *bias: Tensor) -> Tensor | None:
    if op == MatMul() and not bias and min(a.rank, b.rank) > 1:
        return None
    left = reshape(builder, a, (1, *a.shape) if a.rank == 1 else a.shape)
    right = reshape(builder, b, (*b.shape, 1) if b.rank == 1 else b.shape)
    y = _scaled(
        builder, reshape(builder, builder.add(MatMul(), left, right), op.shape(a, b)), op.alpha
    )
    return builder.add(ADD, y, _scaled(builder, bias[0], op.beta)) if bias and op.beta else y


def _array_matmul(builder: Builder, op: ArrayMatMul, *inputs: Tensor) -> Tensor | None:
    return builder.add(MatMul(), *inputs) if vars(op.requantization) == _UNCHANGED else None


def _conv(builder: Builder, op: Conv, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    y = reshape(builder, op.by_patches(builder, x, weights), op.shape(x, weights))
    return builder.add(ADD, y, reshape(builder, bias[0], (bias[0].size,))) if bias else y


def _over_windows(builder: Builder, x: Tensor, window: Window, kind: Any, padding: float) -> Tensor:
    """A reduction of `kind` over each window's taps, which are laid side by side first."""
    channels = x.shape[-1]
    for axis in range(window.rank):
        x = unfold(builder, x, window, axis, padding=padding)
    pixels = x.shape[:-1]
    taps = reshape(builder, x, (math.prod(pixels), math.prod(window.size), channels))
    return reshape(builder, builder.add(kind((1,)), taps), (*pixels, channels))


def _max_pool(builder: Builder, op: MaxPool, x: Tensor) -> Tensor:
    return _over_windows(builder, x, op.window, ReduceMax, -math.inf)


def _average_pool(builder: Builder, op: AveragePool, x: Tensor) -> Tensor:
    ones = np.ones((1, *x.shape[1:-1], 1))
    shares = op.evaluate(ones) / window_sums(op.window, ones)
    return _scaled(builder, _over_windows(builder, x, op.window, ReduceSum, 0), shares)


def _layer_norm(builder: Builder, op: LayerNorm, x: Tensor, *terms: Tensor) -> Tensor | None:
    y = builder.add(op, x) if terms else None
    for function, term in zip((MUL, ADD), terms, strict=False):
        y = y and builder.add(function, y, term)
    return y


def _vector_reduce(builder: Builder, op: VectorReduce, x: Tensor) -> Tensor | None:
    if op.finish or vars(op.each) != _UNCHANGED:
        return None
    return builder.add((ReduceSum if op.reduction == Reduction.SUM else ReduceMax)(op.axes), x)


def _vector_program(builder: Builder, op: VectorProgram, *inputs: Tensor) -> Tensor | None:
    """One that only adds, multiplies and clamps floats."""
    ops, values = op.reading(inputs).in_order(), dict[Any, Tensor]()
    for each in ops:
        is_bits = any(isinstance(getattr(each, name), int) for name in FLOAT_TERMS)
        is_copy = vars(each) == vars(VectorOp(each.source))
        if not is_copy and (each.arithmetic != Arithmetic.FLOAT or each.function or is_bits):
            return None
    for each in ops:
        y: Any = values.get(each.source, each.source)
        stages = zip(FLOAT_TERMS.items(), (ADD, MUL, ADD, MAX, MIN), strict=True)
        for (name, neutral), function in stages if each.arithmetic else ():
            term = values.get(getattr(each, name), getattr(each, name))
            if isinstance(term, Tensor):
                y = builder.add(function, y, term)
            elif term != neutral and name in ("low", "high"):
                y = builder.add(replace(Clip(), **{name: term}), y)
            elif term != neutral:
                y = builder.add(function, y, builder.constant(term, FLOAT32))
        values[each] = y
    return values[ops[-1]]


EXPANSIONS: dict[type[Operator], Callable[..., Tensor | None]] = {
    MatMul: _matmul,
    ArrayMatMul: _array_matmul,
    Conv: _conv,
    MaxPool: _max_pool,
    AveragePool: _average_pool,
    LayerNorm: _layer_norm,
    VectorReduce: _vector_reduce,
    VectorProgram: _vector_program,
}
"""Each gives None where it does not apply."""
