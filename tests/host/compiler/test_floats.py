"""Float graphs on the golden model. Values are small integers, so no order of a sum rounds."""

from dataclasses import replace

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.ir import (
    FLOAT32,
    Requantization,
    Window,
    dtype_named,
)
from systolica.ir.interpreter import interpret
from systolica.numerics import float_math
from systolica.ops.conv import ArrayConv
from systolica.ops.matmul import ArrayMatMul
from systolica.ops.movement import (
    ConstantPad,
    IndexedLoad,
    Transpose,
)
from systolica.ops.reduce import VectorReduce
from systolica.ops.window_reduce import WindowReduce
from systolica_hdl.config import KIB, PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Activate, Fault, MatrixMultiply, ReadWeights, Reduction, unrolled
from systolica_sim.checker import check
from systolica_sim.device import ChipFault
from systolica_sim.golden import Golden
from tests.support import graphs
from tests.support.graphs import changed, constant, graph_of, node, padded_evenly, tensor
from tests.support.programs import execute
from tests.support.tools import SMALL_V5E

BFLOAT16 = dtype_named("bfloat16")
MINI = PRESETS["v5e-mini"]
CONFIGS = {
    "mini": MINI,
    "cramped": replace(SMALL_V5E, buffer_bytes=2 * KIB, accumulator_rows=64, weight_fifo_tiles=2),
    "one-array": load_config("tiny", bfloat16=True, scalar_unit=True),
}


@pytest.fixture(params=CONFIGS)
def config(request):
    return CONFIGS[request.param]


def small(rng, shape):
    return rng.integers(-4, 5, shape).astype(FLOAT32)


def real(*shape, data=None):
    return tensor(shape, FLOAT32, data=data)


def transposed(x, *permutation):
    return node(Transpose(permutation), x)


def matmul(a, b):
    return node(ArrayMatMul.of_floats(), a, b)


def elementwise(function, *operands):
    return graphs.program(function(*operands), FLOAT32)


def dense(rng, x, outputs):
    return matmul(x, constant(small(rng, (x.shape[-1], outputs))))


def assert_exact(graph, config, *inputs):
    """Returns the instructions that ran."""
    rng = np.random.default_rng(1)
    inputs = [*inputs, *(small(rng, port.tensor.shape) for port in graph.inputs[len(inputs) :])]
    program = compile_graph(graph, config)
    assert check(program.image, config) == []
    expected = interpret(graph, *inputs)
    outputs, _ = execute(Golden(config), program, *inputs)
    for port, output in zip(graph.outputs, outputs, strict=True):
        np.testing.assert_array_equal(output.reshape(port.tensor.shape), expected[port.tensor])
    return [located.instruction for located in unrolled(program.image.code, config)]


def test_convolutions(config):
    rng = np.random.default_rng(0)
    for case in range(12):
        channels, size = int(rng.integers(1, 40)), tuple(rng.integers(1, 4, 2).tolist())
        stride, dilation, before = (tuple(rng.integers(1, 3, 2).tolist()) for _ in range(3))
        groups, outputs = ((1, int(rng.integers(1, 40))), (channels, channels))[case % 2]
        x = real(1 + case % 3 // 2, 6, 7, channels)
        window = Window(size=size, stride=stride, dilation=dilation, before=(before[0] - 1, 1))
        op = ArrayConv(
            window=padded_evenly(window, x),
            requantization=Requantization.of_floats(multiplier=0.5, low=-9.0),
            element=FLOAT32,
        )
        bias, weights = small(rng, outputs), small(rng, (outputs, *size, channels // groups))
        assert_exact(graph_of(node(op, x, constant(weights), constant(bias))), config)


@pytest.mark.parametrize("flips", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_products_of_two_activations_either_way_round(config, flips):
    for left, right in (
        ((1, 1), (1, 1)),
        ((19, 21), (21, 35)),
        ((3, 5, 9), (3, 9, 4)),
        ((2, 1, 7, 3), (3, 3, 10)),
        ((2, 150), (150, 3)),
    ):
        nodes, operands = [], []
        for shape, flip in zip((left, right), flips, strict=True):
            axes = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            if flip:
                nodes.append(transposed(real(*(shape[axis] for axis in axes)), *axes))
            operands.append(nodes[-1].output if flip else real(*shape))
        assert_exact(graph_of(*nodes, matmul(*operands)), config)


def test_the_array_transposes_both_operands():
    a, b = transposed(real(64, 48), 1, 0), transposed(real(40, 64), 1, 0)
    code = assert_exact(graph_of(a, b, matmul(a.output, b.output)), MINI)
    assert all(op.transposed for op in code if isinstance(op, ReadWeights) and op.width == 40)
    assert min(op.width for op in code if isinstance(op, Activate)) > 1


def test_an_infinity_stays_in_its_own_row_and_column(config):
    a, b = transposed(real(11, 13), 1, 0), transposed(real(9, 11), 1, 0)
    rng = np.random.default_rng(0)
    x, y = small(rng, (11, 13)), small(rng, (9, 11))
    x[3, 4], y[5, 10] = np.inf, np.nan
    assert_exact(graph_of(a, b, matmul(a.output, b.output)), config, x, y)


@pytest.mark.parametrize("reduction", [Reduction.SUM, Reduction.MAX])
def test_reductions_along_any_axes(config, reduction):
    for shape, axes in (
        ((3, 389), (1,)),
        ((2, 70, 3), (1,)),
        ((5, 4, 3, 50), (0, 1, 3)),
        ((700, 9), (0,)),
        ((1,), (0,)),
    ):
        each = Requantization.of_floats()
        op = VectorReduce(axes=axes, reduction=reduction, each=each, element=FLOAT32)
        assert_exact(graph_of(node(op, real(*shape))), config)


def test_pools_and_padding(config):
    pad = node(ConstantPad({1: (1, 1), 2: (1, 1)}, -2), real(1, 4, 4, 5))
    window, each = Window(size=(2, 2), stride=(2, 2)), Requantization.of_floats()
    pool = WindowReduce(window=window, reduction=Reduction.MAX, each=each, element=FLOAT32)
    largest = node(pool, pad.output)
    quarter = {4: Requantization.of_floats(multiplier=0.25)}
    mean = changed(largest, reduction=Reduction.SUM, finish=quarter)
    assert_exact(graph_of(pad, largest, mean, outputs=[largest.output, mean.output]), config)


@pytest.mark.parametrize("computed", [False, True])
def test_a_bias_a_scale_and_a_clamp_join_their_product(computed):
    rng, x = np.random.default_rng(0), tensor((4, 8), BFLOAT16)
    nodes = [matmul(x, tensor((8, 8), BFLOAT16)) if computed else dense(rng, x, 8)]
    for function, term in (
        (float_math.add, real(8, data=small(rng, 8))),
        (float_math.multiply, 0.25),
        (float_math.add, 1.0),
        (float_math.maximum, 0.0),
    ):
        nodes.append(elementwise(function, nodes[-1].output, term))
    code = assert_exact(graph_of(*nodes), MINI)
    assert sum(isinstance(op, Activate) for op in code) == 1


def test_random_chains_keep_their_bits(config):
    rng = np.random.default_rng(0)
    functions = (
        float_math.add,
        float_math.subtract,
        float_math.multiply,
        float_math.maximum,
        float_math.minimum,
    )
    for _ in range(25):
        nodes = [dense(rng, real(3, 6), 5)]
        values = [nodes[0].output, real(3, 5), real(3, 1), real(5, data=small(rng, 5) / 3)]
        for _ in range(6):
            other = (*values, 0.3, -1.7)[rng.integers(len(values) + 2)]
            pair = (nodes[-1].output, other)[:: rng.choice([1, -1])]
            nodes.append(elementwise(rng.choice(functions), *pair))
            values.append(nodes[-1].output)
        assert_exact(graph_of(*nodes), config)


def test_what_only_products_read_is_stored_narrow():
    rng = np.random.default_rng(0)
    first = dense(rng, tensor((4, 8), BFLOAT16), 8)
    code = assert_exact(graph_of(first, dense(rng, first.output, 8)), MINI)
    assert [type(op) for op in code if isinstance(op, Activate | MatrixMultiply)] == [
        *(MatrixMultiply, Activate) * 2
    ]


def gather(table, indices, axis):
    return node(IndexedLoad(axis), table, indices)


def test_rows_are_gathered_from_constants_and_from_activations(config):
    rng = np.random.default_rng(0)
    ids = tensor((2, 9), "int32")
    chosen = rng.integers(-7, 7, ids.shape)
    assert_exact(graph_of(gather(real(7, 90, data=small(rng, (7, 90))), ids, 0)), config, chosen)
    doubled = elementwise(float_math.multiply, real(3, 7, 2), 2.0)
    graph = graph_of(doubled, gather(doubled.output, ids, 1))
    assert_exact(graph, config, small(rng, (3, 7, 2)), chosen)


def test_an_index_out_of_range_is_a_fault():
    graph = graph_of(gather(real(7, 3, data=np.ones((7, 3), FLOAT32)), tensor((2,), "int32"), 0))
    with pytest.raises(ChipFault) as stopped:
        execute(Golden(MINI), compile_graph(graph, MINI), np.int32([0, 7]))
    assert stopped.value.fault == Fault.INDEX


def test_what_a_chip_lacks_is_named():
    plain = replace(MINI, scalar_unit=False)
    assert_exact(
        graph_of(gather(real(4, 3), tensor((2,), "int32", data=np.int32([3, -4])), 0)), plain
    )
    with pytest.raises(SystolicaError, match="set scalar_unit=true"):
        compile_graph(graph_of(gather(real(4, 3), tensor((2,), "int32"), 0)), plain)
    with pytest.raises(SystolicaError, match="set bfloat16=true"):
        compile_graph(graph_of(matmul(real(2, 2), real(2, 2))), PRESETS["edge-64"])
