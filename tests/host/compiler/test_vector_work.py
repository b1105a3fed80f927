"""What spares the vector unit work: hoisting, channel blocks, fused reductions, folded padding."""

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.ir import Requantization, VectorOp, Window
from systolica.ops.movement import Concat, ConstantPad, Reshape
from systolica.ops.reduce import VectorReduce
from systolica.ops.window_reduce import WindowReduce
from systolica_hdl.config import PRESETS, Config
from systolica_hdl.isa import Activate, Reduction, Space, geometry
from systolica_sim.golden import Golden
from tests.support import graphs
from tests.support.graphs import changed, constant, conv, graph_of, node, tensor
from tests.support.micro import run_micro
from tests.support.needs import need_tflite_micro
from tests.support.programs import assert_compiles_exactly, execute, random_values
from tests.support.random_networks import Network
from tests.support.tflite_writer import Model, Value
from tests.support.tflite_writer import constant as file_constant

CHIP = PRESETS["edge-256"]


def fetches(program):
    """The beats in which the vector unit reads operands, but for channel blocks."""
    ops = [op for _, op, _ in program.issued() if isinstance(op, Activate)]
    return sum(
        geometry.iterations(op, CHIP) * geometry.operand_beats(operand, CHIP)
        for op in ops
        for operand in geometry.input_operands(op)
    )


def working_layers(program):
    return {program.layers[index].name for index in program.instruction_layers}


def per_channel(channels, dtype="int16"):
    return constant(random_values(np.random.default_rng(0), channels, dtype))


def test_an_op_on_a_broadcast_operand_is_computed_once():
    x, gate = tensor((900, 32), name="x"), tensor((32,), "int16", name="gate")
    factor = VectorOp(VectorOp(gate, bias=5), shift=3)
    graph = graph_of(graphs.program(VectorOp(x, multiplier=factor, shift=9)))
    assert fetches(assert_compiles_exactly(graph, CHIP)) == 2 * 1800 + 6


@pytest.mark.parametrize(
    "op",
    [
        lambda x, c: VectorOp(x, bias=3, multiplier=c, shift=14),
        lambda x, c: VectorOp(c, bias=3, multiplier=x, shift=14),
        lambda x, c: VectorOp(x, bias=VectorOp(c, shift=9), multiplier=3, shift=2),
    ],
)
@pytest.mark.parametrize("channels", [3, 32])
def test_constants_for_each_channel_take_no_fetch_and_leave_no_lane_idle(op, channels):
    graph = graph_of(graphs.program(op(tensor((640, channels)), per_channel(channels))))
    assert fetches(assert_compiles_exactly(graph, CHIP)) == 640 * channels // 16


def test_broadcasts_along_different_axes_are_exact(config):
    x, rows = tensor((3, 37, 21), name="x"), tensor((3, 1, 21), "int32", name="rows")
    columns = VectorOp(tensor((37, 1), name="columns"), multiplier=3)
    scaled = VectorOp(x, multiplier=per_channel(21), shift=7)
    result = VectorOp(VectorOp(scaled, bias=columns), bias=rows, shift=3)
    assert_compiles_exactly(graph_of(graphs.program(result, "int32")), config)


@pytest.mark.parametrize("reduction", [Reduction.SUM, Reduction.MAX])
def test_a_dot_product_stores_no_terms(reduction, config):
    x = tensor((1, 8, 64))
    terms = graphs.program(VectorOp(x, bias=2, multiplier=per_channel(x.shape, "int8")), "int32")
    op = VectorReduce(axes=(1,), reduction=reduction, element=np.dtype("int32"))
    program = assert_compiles_exactly(graph_of(terms, node(op, terms.output)), config)
    assert config != CHIP or fetches(program) == 2 * 32


def test_a_pool_in_the_tiles_of_the_product_before_it():
    first = conv(np.random.default_rng(0), tensor((1, 25, 5, 160)), 64)
    pool = node(VectorReduce(axes=(1, 2), element=np.dtype("int32")), first.output, layer="pool")
    program = assert_compiles_exactly(graph_of(first, pool), CHIP)
    layers = [program.layers[layer].name for *_, layer in program.issued()]
    assert "conv" in layers[layers.index("pool") :]


@pytest.mark.parametrize("reduction", [Reduction.SUM, Reduction.MAX])
@pytest.mark.parametrize(("widths", "folds"), [((1, 2), True), ((3, 0), False)])
def test_a_pool_supplies_its_padding(reduction, widths, folds):
    pad = node(ConstantPad({1: widths, 2: (0, 1)}, 77), tensor((2, 8, 7, 5)), layer="pad")
    op = WindowReduce(
        window=Window(size=(3, 3), stride=(2, 1)),
        reduction=reduction,
        each=Requantization(offset=-4),
        finish={9: Requantization(multiplier=3, shift=1)},
        element=np.dtype("int16"),
    )
    program = assert_compiles_exactly(graph_of(pad, node(op, pad.output)), Config())
    assert ("pad" not in working_layers(program)) == folds


def test_a_convolution_supplies_padding_from_before_a_reshape_and_of_channels():
    image = tensor((1, 1, 14, 9))
    product = conv(np.random.default_rng(0), image, 6, Window(size=(1, 3)))
    pad = node(ConstantPad({1: (2, 0), 2: (1, 3)}, product.op.input_zero), tensor((1, 12, 5)))
    reshape = node(Reshape(image.shape), pad.output)
    graph = graph_of(pad, reshape, changed(product, reshape.output))
    assert working_layers(assert_compiles_exactly(graph, Config())) == {"conv"}


@pytest.mark.parametrize(
    ("slopes", "scale", "passes"),
    [((-99, 50), 0.03, 3), ((-99, 50), 0.02, 4), ((0, 128), 0.02, 4), ((-99, 128), 0.02, 5)],
)
def test_a_prelu_takes_the_fewest_fetches_that_its_slopes_allow(slopes, scale, passes):
    need_tflite_micro()
    x, y = (Value((1, 16, 16, 32), "int8", each, 7) for each in (0.03, scale))
    slope = file_constant(np.linspace(*slopes, 32, endpoint=False), "int8", scale=0.02)
    model = Model([x], [y])
    model.add("PRELU", [x, slope], y)
    graph = Network(model, []).graph()
    program = assert_compiles_exactly(graph, CHIP)
    assert fetches(program) == passes * 512
    every = np.arange(256).astype(np.int8).repeat(32).reshape(x.shape)
    (found,), _ = execute(Golden(CHIP), program, every)
    np.testing.assert_array_equal(found, run_micro(model, [every])[y])


def test_products_and_pools_write_their_parts_of_a_concatenation(config):
    rng, x = np.random.default_rng(0), tensor((2, 5, 4, 16))
    window = Window(size=(3, 3), before=(1, 1), after=(1, 1))
    op = WindowReduce(
        window=window, reduction=Reduction.MAX, each=Requantization(), element=x.dtype
    )
    parts = conv(rng, x, 16), node(op, x), conv(rng, x, 35, window, layer="wide")
    joined = node(Concat(3), *(part.output for part in parts))
    program = assert_compiles_exactly(graph_of(*parts, joined), config)
    assert config != CHIP or "Concat" not in working_layers(program)


def resized(shape, size, **options):
    x, y = (Value(each, "int8", 0.1, 5) for each in (shape, (shape[0], *size, shape[3])))
    model = Model([x], [y])
    model.add("RESIZE_BILINEAR", [x, file_constant(size)], y, **options)
    return model


def assert_as_micro(model):
    need_tflite_micro()
    x = random_values(np.random.default_rng(0), model.inputs[0].shape, "int8")
    program = compile_graph(Network(model, []).graph(), CHIP)
    (found,), _ = execute(Golden(CHIP), program, x)
    np.testing.assert_array_equal(found, run_micro(model, [x])[model.outputs[0]])
    return program


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("size", [(10, 6), (20, 6)])
def test_the_array_enlarges_an_image_by_whole_factors(size, half):
    assert assert_as_micro(resized((2, 5, 3, 20), size, HalfPixelCenters=half)).macs


@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
def test_pixels_fill_the_lanes_when_they_choose_among_enlarged_scores(kind):
    model = resized((1, 3, 9, 11), (33, 129), AlignCorners=True)
    best = Value((1, 33, 129), "int32")
    model.outputs = [model.add(kind, [*model.outputs, file_constant(3)], best, OutputType=2)]
    assert fetches(assert_as_micro(model)) < 33 * 129 * 11


@pytest.mark.parametrize("term", ["bias", "low"])
def test_twins_and_their_sum_or_maximum_are_one_instruction(term, config):
    a, b, c = (tensor((45,), "int16", name) for name in "abc")
    squares = [VectorOp(VectorOp(x, multiplier=x, shift=9), 1, c, 12) for x in (a, b)]
    graph = graph_of(graphs.program(VectorOp(squares[0], **{term: squares[1]}), "int32"))
    program = assert_compiles_exactly(graph, config)
    ops = [op for _, op, _ in program.issued() if isinstance(op, Activate)]
    assert config != CHIP or len(ops) == 3


@pytest.mark.parametrize("scale", [0.004, 0.09, 1.5])
def test_a_softmax_of_two_classes_is_looked_up(scale):
    need_tflite_micro()
    x, y = Value((512, 2), "int8", scale, 3), Value((512, 2), "int8", 1 / 256, -128)
    model = Model([x], [y])
    model.add("SOFTMAX", [x], y, Beta=1.0)
    every = np.stack([np.tile(np.arange(-128, 128), 2), np.repeat([-128, 127], 256)], 1)
    program = compile_graph(Network(model, []).graph(), CHIP)
    (found,), _ = execute(Golden(CHIP), program, every := every.astype(np.int8))
    np.testing.assert_array_equal(found, run_micro(model, [every])[y])
    assert fetches(program) < 4 * 512


def test_a_table_is_loaded_ahead_of_the_last_products():
    rng = np.random.default_rng(0)
    first = conv(rng, tensor((1, 2, 2, 256)), 64, layer="first")
    second = conv(rng, first.output, 256, layer="second")
    lookup = VectorOp.lookup(second.output, rng.integers(-999, 999, 256))
    graph = graph_of(first, second, graphs.program(lookup, "int16", layer="lookup"))
    program = assert_compiles_exactly(graph, CHIP)
    spaces = [op.result.space for _, op, _ in program.issued() if isinstance(op, Activate)]
    assert Space.TABLE in spaces[:-2]


@pytest.mark.parametrize(("channels", "folds"), [(16, True), (17, False)])
def test_a_sum_reads_an_operand_without_its_padded_channels(channels, folds):
    pad = node(ConstantPad({3: (0, 30 - channels)}, -9), tensor((1, 20, 20, channels)), layer="pad")
    term = VectorOp(pad.output, bias=9, multiplier=77)
    total = VectorOp(tensor(pad.output.shape, name="other"), multiplier=50, offset=term)
    graph = graph_of(pad, graphs.program(VectorOp(total, shift=6, low=-128, high=127)))
    assert ("pad" not in working_layers(assert_compiles_exactly(graph, CHIP))) == folds
