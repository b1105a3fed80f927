import numpy as np
import pytest
from systolica.graph import Step, Window

from systolica import graph as ir
from systolica.compiler import compile_graph
from systolica_hdl.config import PRESETS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Function, Rounding
from tests.support.graphs import graph_of, slid, tensor
from tests.support.programs import assert_compiles_exactly, random_values


def node(kind, inputs, shape, dtype="int8", **options):
    return kind(layer=kind.__name__, inputs=tuple(inputs), output=tensor(shape, dtype), **options)


def copy(x):
    return node(ir.Elementwise, [x], x.shape, x.dtype, result=Step(x))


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
        a = Step(x, multiplier=row, shift=3, rounding=Rounding.AWAY)
        b = Step(Step(column, bias=x, function=Function.LOOKUP, table=wide), shift=20, offset=a)
        c = Step(Step(b, function=Function.LOOKUP, table=narrow), bias=a)
        return node(ir.Elementwise, [x, row, column], x.shape, "int32", result=Step(c, low=b))

    check(make, (3, 5, 21))


@pytest.mark.parametrize("permutation", [(0, 2, 1, 4, 3, 5), (5, 3, 1, 4, 2, 0)])
def test_transpose_with_more_axes_than_loops(check, permutation):
    shape = (2, 3, 4, 2, 3, 5)
    moved = [shape[axis] for axis in permutation]
    check(
        lambda x: node(ir.Transpose, [x], moved, "int16", permutation=permutation), shape, "int16"
    )


@pytest.mark.parametrize("step", [(1, 2, 1), (-1, -2, -3), (2, -1, 2)])
def test_slice(check, step):
    check(lambda x: node(ir.Slice, [x], (2, 3, 4), start=(1, 5, 10), step=step), (4, 11, 19))


def test_pad(check):
    check(lambda x: node(ir.Pad, [x], (4, 9, 14), before=(0, 2, 1), value=-7), (3, 5, 11))


@pytest.mark.parametrize("axis", [0, -1])
def test_concat(check, axis):
    shape = (21, 7) if axis == 0 else (7, 21)
    check(lambda x: node(ir.Concat, [x, tensor(x.shape), x], shape, axis=axis), (7, 7))


POOLS = [
    ((2, 7, 6, 5), Window(size=(3, 3), stride=(2, 1), before=(1, 1))),
    ((1, 9, 9, 1), Window(size=(2, 3), dilation=(2, 3), before=(1, 2))),
    ((1, 30, 25, 3), Window(size=(30, 25))),
]


@pytest.mark.parametrize(("shape", "window"), POOLS)
def test_max_pool(check, shape, window):
    pooled = slid(shape, window, shape[3])
    check(lambda x: node(ir.MaxPool, [x], pooled, "int16", window=window, low=9), shape, "int16")


@pytest.mark.parametrize(("shape", "window"), POOLS)
def test_sum_pool(check, shape, window):
    scales = np.arange(shape[3]) // 3
    hows = {n: ir.Requantization(multiplier=n + scales, shift=2, offset=1) for n in range(751)}
    options = {"window": window, "input_zero": -5, "requantizations": hows}
    check(lambda x: node(ir.SumPool, [x], slid(shape, window, shape[3]), "int32", **options), shape)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1,), "int8"), ((3, 7, 5), "uint8"), ((2, 1200), "int16")]
)
def test_softmax(check, shape, dtype):
    powers = (np.exp(-0.06 * np.arange(256)) * (2**31 - 1)).astype(np.int32)
    check(lambda x: node(ir.Softmax, [x], shape, dtype, exponentials=powers), shape)


def test_what_the_chip_cannot_do_is_refused():
    x = tensor((4,))

    def compile_step(step, config):
        compile_graph(graph_of(node(ir.Elementwise, [x], x.shape, result=step)), config)

    with pytest.raises(SystolicaError, match="set float_requantization=true"):
        compile_step(Step(x, rounding=Rounding.FLOAT), PRESETS["ulx3s"])
    with pytest.raises(SystolicaError, match="two terms"):
        compile_step(Step(x, bias=x, offset=x), Config())
    deep = Step(x)
    for _ in range(70):
        deep = Step(Step(x), bias=deep)
    with pytest.raises(SystolicaError, match="raise buffer_bytes or accumulator_rows"):
        compile_step(deep, Config(accumulator_rows=64))
