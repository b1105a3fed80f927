"""Float graphs on the golden model. Values are small integers, so no order of a sum rounds."""

from dataclasses import replace

import numpy as np
import pytest
from systolica.graph import FLOAT32, Requantization

from systolica import graph as ir
from systolica.compiler import compile_graph
from systolica.ir.interpreter import interpret
from systolica.numerics import float_math
from systolica_hdl.config import KIB, PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Activate, Fault, MatrixMultiply, ReadWeights, Reduction, unrolled
from systolica_sim.checker import check
from systolica_sim.device import ChipFault
from systolica_sim.golden import Golden
from tests.support.graphs import graph_of, slid, tensor
from tests.support.programs import execute
from tests.support.tools import SMALL_V5E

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
    y = real(*(x.shape[axis] for axis in permutation))
    return ir.Transpose(layer="transpose", inputs=(x,), output=y, permutation=permutation)


def matmul(a, b):
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return ir.MatMul(layer="matmul", inputs=(a, b), output=real(*shape))


def elementwise(function, *operands):
    inputs = tuple(x for x in operands if isinstance(x, ir.Tensor))
    y = real(*np.broadcast_shapes(*(x.shape for x in inputs)))
    return ir.Elementwise(layer="each", inputs=inputs, output=y, result=function(*operands))


def conv(rng, x, outputs, window=None, groups=1, **more):
    window = window or ir.Window()
    return ir.Conv(
        layer="conv",
        inputs=(x,),
        output=real(*(slid(x.shape, window, outputs) if x.shape[3:] else (*x.shape[:-1], outputs))),
        weights=small(rng, (outputs, *window.size, x.shape[-1] // groups)),
        window=window,
        groups=groups,
        **{"requantization": Requantization.of_floats(), **more},
    )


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
        node = conv(
            rng,
            real(1 + case % 3 // 2, 6, 7, channels),
            outputs,
            ir.Window(size=size, stride=stride, dilation=dilation, before=(before[0] - 1, 1)),
            groups,
            bias=small(rng, outputs),
            requantization=Requantization.of_floats(multiplier=0.5, low=-9.0),
        )
        assert_exact(graph_of(node), config)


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
        y = real(*(size for axis, size in enumerate(shape) if axis not in axes))
        node = ir.ReduceAxes(
            layer="reduce", inputs=(real(*shape),), output=y, axes=axes, reduction=reduction
        )
        assert_exact(graph_of(node), config)


def test_pools_and_padding(config):
    x, window = real(1, 4, 4, 5), ir.Window(size=(2, 2), stride=(2, 2))
    pad = ir.Pad(layer="pad", inputs=(x,), output=real(1, 6, 6, 5), before=(0, 1, 1, 0), value=-2)
    ends = {"inputs": (pad.output,), "window": window}
    largest = ir.MaxPool(layer="max", output=real(1, 3, 3, 5), **ends)
    quarter = {4: Requantization.of_floats(multiplier=0.25)}
    mean = ir.SumPool(layer="mean", output=real(1, 3, 3, 5), requantizations=quarter, **ends)
    assert_exact(graph_of(pad, largest, mean, outputs=[largest.output, mean.output]), config)


def test_a_bias_a_scale_and_a_clamp_join_their_product():
    rng = np.random.default_rng(0)
    nodes = [conv(rng, tensor((4, 8), ir.BFLOAT16), 8)]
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
        nodes = [conv(rng, real(3, 6), 5)]
        values = [nodes[0].output, real(3, 5), real(3, 1), real(5, data=small(rng, 5) / 3)]
        for _ in range(6):
            other = (*values, 0.3, -1.7)[rng.integers(len(values) + 2)]
            pair = (nodes[-1].output, other)[:: rng.choice([1, -1])]
            nodes.append(elementwise(rng.choice(functions), *pair))
            values.append(nodes[-1].output)
        assert_exact(graph_of(*nodes), config)


def test_what_only_products_read_is_stored_narrow():
    rng = np.random.default_rng(0)
    first = conv(rng, tensor((4, 8), ir.BFLOAT16), 8)
    code = assert_exact(graph_of(first, conv(rng, first.output, 8)), MINI)
    assert [type(op) for op in code if isinstance(op, Activate | MatrixMultiply)] == [
        *(MatrixMultiply, Activate) * 2
    ]


def gather(table, indices, axis):
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    return ir.Gather(layer="gather", inputs=(table, indices), output=real(*shape), axis=axis)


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
