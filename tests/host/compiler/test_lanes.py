from dataclasses import replace

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.ir import (
    INT8,
    INT16,
    INT32,
    Quantization,
    Requantization,
    Runtime,
    Unsupported,
    VectorOp,
    Window,
)
from systolica.ir.interpreter import interpret
from systolica.numerics import tflite
from systolica.ops.movement import (
    Concat,
    ConstantPad,
    Reinterpret,
    Slice,
    Transpose,
)
from systolica.ops.softmax import Softmax
from systolica.ops.window_reduce import WindowReduce
from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Function, Reduction, Rounding
from tests.support import graphs
from tests.support.evaluate import primitives
from tests.support.graphs import graph_of, node, padded_evenly, tensor
from tests.support.programs import assert_compiles_exactly, random_values


def copy(x):
    return graphs.program(VectorOp(x), x.dtype)


@pytest.fixture(params=["staged", "resident"])
def check(request, config):
    """Checks a node alone or, so that its tensors can stay on chip, between two copies."""

    def run(make, shape, dtype="int8"):
        x = tensor(shape, dtype)
        if request.param == "staged":
            return assert_compiles_exactly(graph_of(make(x)), config)
        middle = make((first := copy(x)).output)
        return assert_compiles_exactly(graph_of(first, middle, copy(middle.output)), config)

    return run


def test_lane_program_with_broadcasts_and_two_tables(check):
    rng = np.random.default_rng(0)
    row = tensor((21,), "int16", data=random_values(rng, 21, "int16"))
    column = tensor((3, 1, 1), "uint8")

    def make(x):
        wide, narrow = random_values(rng, 256, "int32"), random_values(rng, 256, "uint8")
        a = VectorOp(x, multiplier=row, shift=3, rounding=Rounding.AWAY)
        b = VectorOp(
            VectorOp(column, bias=x, function=Function.LOOKUP, table=wide), shift=20, offset=a
        )
        c = VectorOp(VectorOp(b, function=Function.LOOKUP, table=narrow), bias=a)
        return graphs.program(VectorOp(c, low=b), "int32")

    check(make, (3, 5, 21))


@pytest.mark.parametrize("permutation", [(0, 2, 1, 4, 3, 5), (5, 3, 1, 4, 2, 0)])
def test_transpose_with_more_axes_than_loops(check, permutation):
    check(lambda x: node(Transpose(permutation), x), (2, 3, 4, 2, 3, 5), "int16")


@pytest.mark.parametrize("step", [(1, 2, 1), (-1, -2, -3), (2, -1, 2)])
def test_slice(check, step):
    axes = enumerate(zip((1, 5, 10), step, (2, 3, 4), strict=True))
    ranges = {axis: range(start, start + by * count, by) for axis, (start, by, count) in axes}
    check(lambda x: node(Slice(ranges), x), (4, 11, 19))


def test_pad(check):
    check(lambda x: node(ConstantPad({0: (0, 1), 1: (2, 2), 2: (1, 2)}, -7), x), (3, 5, 11))


@pytest.mark.parametrize("axis", [0, 1])
def test_concat(check, axis):
    check(lambda x: node(Concat(axis), x, tensor(x.shape), x), (7, 7))


POOLS = [
    ((2, 7, 6, 5), Window(size=(3, 3), stride=(2, 1), before=(1, 1))),
    ((1, 9, 9, 1), Window(size=(2, 3), dilation=(2, 3), before=(1, 2))),
    ((1, 30, 25, 3), Window(size=(30, 25))),
]


def pool(x, window, **attributes):
    return node(WindowReduce(window=padded_evenly(window, x), **attributes), x)


@pytest.mark.parametrize(("shape", "window"), POOLS)
def test_max_pool(check, shape, window):
    largest = {"reduction": Reduction.MAX, "each": Requantization(low=9), "element": INT16}
    check(lambda x: pool(x, window, **largest), shape, "int16")


@pytest.mark.parametrize(("shape", "window"), POOLS)
def test_sum_pool(check, shape, window):
    finish = {n: Requantization(multiplier=n, shift=2, offset=1) for n in range(751)}
    sums = {"reduction": Reduction.SUM, "each": Requantization(offset=5), "element": INT32}
    check(lambda x: pool(x, window, finish=finish, **sums), shape)


def gemmlowp_softmax(x, exponentials, dtype):
    """As TFLite's reference kernel has it, with three of Newton's steps in Q2.29."""

    def product(a, b):
        return (a * b + (1 << 30)) >> 31

    def rounded(a, bits):
        return (a + (1 << bits >> 1)) >> bits

    x, limits = x.astype(np.int64), np.iinfo(dtype)
    powers = exponentials.astype(np.int64)[x.max(-1, keepdims=True) - x]
    total = rounded(powers, 12).sum(-1, keepdims=True)  # Q12.19
    headroom = 32 - np.frexp(total)[1].astype(np.int64)
    half = (total << headroom) >> 1
    estimate = round(48 / 17 * 2**29) + product(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        estimate += product(estimate, (1 << 29) - product(half, estimate)) << 2
    quotient = product(np.minimum(estimate << 1, 2**31 - 1), powers)
    return np.minimum(rounded(quotient, 43 - headroom - limits.bits) + limits.min, limits.max)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1,), "int8"), ((3, 7, 5), "uint8"), ((2, 1200), "int16")]
)
def test_softmax(config, shape, dtype, resident):
    x, limits, scale = tensor(shape), np.iinfo(dtype), 0.06
    nodes = [copy(x)] if resident else []
    typed = Reinterpret(quantization=Quantization(INT8, scale))
    nodes.append(node(typed, nodes[0].output if resident else x))
    probabilities = Quantization(limits.dtype, 2.0**-limits.bits, limits.min)
    nodes.append(node(Softmax(len(shape) - 1, quantization=probabilities), nodes[-1].output))
    if resident:
        nodes.append(copy(nodes[-1].output))
    graph = primitives(replace(graph_of(*nodes), runtime=Runtime.TFLITE_MICRO))
    assert_compiles_exactly(graph, config)
    values = random_values(np.random.default_rng(0), shape, "int8")
    expected = gemmlowp_softmax(values, tflite.softmax_exponentials(scale), dtype)
    np.testing.assert_array_equal(interpret(graph, values)[graph.outputs[0].tensor], expected)


def test_what_the_chip_cannot_do_is_refused():
    x = tensor((4,), "int16")

    def compile_step(step, config):
        compile_graph(graph_of(graphs.program(step)), config)

    with pytest.raises(Unsupported, match="two terms"):
        compile_step(VectorOp(x, bias=x, offset=x), Config())
    deep = VectorOp(x)
    for _ in range(70):
        deep = VectorOp(VectorOp(x), bias=deep)
    with pytest.raises(SystolicaError, match="raise buffer_bytes or accumulator_rows"):
        compile_step(deep, Config(accumulator_rows=64))
