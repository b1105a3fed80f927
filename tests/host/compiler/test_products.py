from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica.compiler import compile_graph
from systolica.importers.matmul import matmul_graph
from systolica.ir import INT8, INT32, Requantization, VectorOp, Window
from systolica.ops.matmul import ArrayMatMul
from systolica.ops.movement import Transpose
from systolica_hdl.config import KIB, MIB, PRESETS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import ReadWeights, decode
from tests.support import graphs
from tests.support.graphs import changed, constant, conv, graph_of, tensor
from tests.support.programs import assert_compiles_exactly, random_values


def product(m, k, n, a_dtype="int8", b_dtype="int8"):
    return matmul_graph((m, k), a_dtype, random_values(np.random.default_rng(0), (k, n), b_dtype))


@pytest.mark.parametrize("shape", [(1, 1, 1), (37, 19, 23), (300, 3, 5), (2, 1500, 3), (2, 3, 700)])
def test_matmul(config, shape):
    assert_compiles_exactly(product(*shape, "uint8"), config)


@pytest.mark.parametrize("shape", [(70_000, 2, 3), (2, 70_000, 3), (1, 2, 70_000)])
@pytest.mark.parametrize("buffer_bytes", [16 * KIB, 2 * MIB])
def test_matmul_longer_than_any_loop(shape, buffer_bytes):
    config = Config(array_size=16, buffer_bytes=buffer_bytes)
    assert_compiles_exactly(product(*shape, b_dtype="uint8"), config)


def random_conv(rng):
    def pair(*choices):
        return int(rng.choice(choices)), int(rng.choice(choices))

    window = Window(
        size=pair(1, 1, 2, 3, 3, 6),
        stride=pair(1, 1, 2, 3),
        dilation=pair(1, 1, 1, 2, 5),
        before=pair(0, 1, 1, 4),
    )
    groups, depth, share = [
        (1, rng.integers(1, 12), rng.integers(1, 20)),
        (rng.integers(2, 20), 1, 1),
        (rng.integers(2, 6), rng.integers(1, 4), rng.integers(1, 6)),
    ][rng.integers(3)]
    shape = (rng.integers(1, 4), *rng.integers(1, 11, 2), groups * depth)
    x = tensor(shape, rng.choice(["int8", "uint8"]))
    return conv(rng, x, int(groups * share), window, int(groups))


@pytest.mark.parametrize("seed", range(10))
def test_random_convolution_between_two_others(config, seed):
    """Alone, it stages its image and its output. Between others it finds them on chip."""
    rng = np.random.default_rng([seed, config.identity])
    middle = random_conv(rng)
    assert_compiles_exactly(graph_of(middle), config)
    x, weights, *_ = middle.inputs
    first = conv(rng, tensor((*x.shape[:3], 2)), x.shape[3], layer="first")
    groups = x.shape[3] // weights.shape[3]
    middle = conv(rng, first.output, weights.shape[0], middle.op.window, groups)
    last = conv(rng, middle.output, 3, layer="last")
    assert_compiles_exactly(graph_of(first, middle, last), config)


@pytest.mark.parametrize("seed", range(4))
def test_random_convolution_of_wide_operands(config, seed):
    """With zero points and sums that wrap, on an image that is staged and on one on chip."""
    rng = np.random.default_rng([seed, config.identity])
    narrow = random_conv(rng)
    types = [("int16", "int8"), ("uint8", "uint16"), ("uint16", "int16")][seed % 3]
    before = graphs.program(VectorOp(tensor(narrow.inputs[0].shape, types[0]), bias=1), types[0])
    wide = changed(
        narrow,
        before.output,
        constant(random_values(rng, narrow.inputs[1].shape, types[1])),
        input_zero=int(random_values(rng, (), types[0])),
        weight_zero=int(random_values(rng, (), types[1])),
        requantization=Requantization(),
        element=INT32,
    )
    assert_compiles_exactly(graph_of(wide) if seed % 2 else graph_of(before, wide), config)


def operand(rng, shape, dtype, form):
    """The nodes that make an operand, and the operand."""
    if form == "constant":
        return [], constant(random_values(rng, shape, dtype))
    if form == "input":
        return [], tensor(shape, dtype)
    axes = list(range(len(shape)))
    if form == "by columns":
        axes[-2:] = axes[-1], axes[-2]
    elif form == "by heads" and len(shape) > 2:
        axes[-3:-1] = axes[-2], axes[-3]
    made = graphs.program(VectorOp(tensor([shape[k] for k in axes], dtype), bias=1), dtype)
    turned = graphs.node(Transpose(tuple(axes)), made.output)
    return [made, turned], turned.output


def random_matmul(rng, types):
    """With broadcast axes, zero points, and often a bias and a scale for each column."""
    m, k, n = (int(rng.choice([1, *rng.integers(2, 12, 2), rng.integers(12, 40)])) for _ in "mkn")
    leading = rng.integers(1, 4, rng.integers(4))
    stacks = [np.where(rng.random(len(leading)) < 0.7, leading, 1)[rng.integers(2) :] for _ in "ab"]
    forms = ["input", "by heads", "by columns", "constant"]
    forms = rng.choice(forms, 2, replace=False) if rng.random() < 0.7 else rng.choice(forms[:3], 2)
    (before, a), (beside, b) = (
        operand(rng, (*stack, *shape), rng.choice(types), form)
        for stack, shape, form in zip(stacks, [(m, k), (k, n)], forms, strict=True)
    )
    zeros = [int(random_values(rng, (), x.dtype)) for x in (a, b)]
    op = ArrayMatMul(input_zero=zeros[0], weight_zero=zeros[1])
    if rng.random() < 0.6:
        shifts = rng.integers(38, 42, n) + 8 * (a.dtype.itemsize + b.dtype.itemsize > 2)
        scales = {"multiplier": rng.integers(1 << 30, 1 << 31, n), "shift": shifts}
        op = replace(op, requantization=Requantization(**scales, low=-128, high=127), element=INT8)
    bias = [constant(rng.integers(-3000, 3000, n, "int32"))] if rng.random() < 0.6 else []
    return graph_of(*before, *beside, graphs.node(op, a, b, *bias))


@pytest.mark.parametrize("transposer", [False, True])
def test_random_products_of_computed_or_stacked_operands(config, transposer):
    rng = np.random.default_rng([transposer, config.identity])
    for _ in range(3):
        graph = random_matmul(rng, ["int8", "uint8", "int16", "uint16"])
        assert_compiles_exactly(graph, replace(config, transposer=transposer))


@pytest.mark.parametrize("preset", [name for name in PRESETS if not name.endswith("-1.0")])
def test_every_preset_multiplies_two_activations(preset):
    rng = np.random.default_rng(PRESETS[preset].identity)
    for _ in range(3):
        assert_compiles_exactly(random_matmul(rng, ["int8", "uint8"]), PRESETS[preset])


def test_a_spilled_product_of_activations_takes_an_epilogue():
    op = ArrayMatMul(requantization=Requantization(shift=9, low=-128, high=127), element=INT8)
    scores = graphs.node(op, tensor((70, 14, 5)), tensor((70, 5, 13)))
    masked = graphs.program(VectorOp(scores.output, bias=tensor((70, 14, 13))))
    graph, passes = graph_of(scores, masked), {}
    compile_graph(graph, PRESETS["tiny"], on_pass=passes.__setitem__)
    assert "Epilogue" in passes["fuse_epilogues"]
    assert_compiles_exactly(graph, PRESETS["tiny"])


@pytest.mark.parametrize(
    ("preset", "by_columns"), [("edge-256", False), ("edge-64", True), ("v5e-mini", True)]
)
def test_int8_attention_keeps_the_array_busy(preset, by_columns):
    """Of these, only `v5e-mini` has a transposer for the keys."""
    nodes = [graphs.node(Transpose((0, 2, 1)), tensor((4, 192, 64)))] if by_columns else []
    keys = nodes[0].output if by_columns else tensor((4, 64, 192))
    op = ArrayMatMul(requantization=Requantization(shift=9), element=INT8)
    graph = graph_of(*nodes, graphs.node(op, tensor((4, 192, 64)), keys))
    assert systolica.estimate(graph, preset).utilization >= 0.85


def test_wide_operands_need_their_hardware():
    for types in ("int16", "int8"), ("uint8", "uint16"):
        with pytest.raises(SystolicaError, match="set wide_operands=true"):
            compile_graph(product(2, 3, 4, *types), Config(wide_operands=False))


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize(
    "window",
    [
        Window(size=(1, 21), before=(0, 10)),
        Window(size=(3, 3), dilation=(5000, 5000), before=(5000, 5000)),
        Window(size=(2, 2), stride=(9000, 9000), before=(9000, 9000)),
    ],
)
def test_windows_far_larger_than_the_image(config, window, groups):
    rng = np.random.default_rng(0)
    assert_compiles_exactly(graph_of(conv(rng, tensor((1, 4, 9, 3)), 3, window, groups)), config)


def test_a_dilated_kernel_row_over_half_of_the_channels_is_not_one_run(config):
    window = Window(size=(1, 3), dilation=(1, 2))
    node = conv(np.random.default_rng(0), tensor((1, 2, 9, 6)), 128, window, groups=2)
    assert_compiles_exactly(graph_of(node), config)


def test_a_batch_shares_each_weight_fetch():
    config, rng = PRESETS["edge-256"], np.random.default_rng(0)
    node = conv(rng, tensor((8, 3, 3, 64)), 64, Window(size=(3, 3)))
    code = compile_graph(graph_of(node), config).image.code
    reads = [x.instruction for x in decode(code, config) if isinstance(x.instruction, ReadWeights)]
    assert sum(read.runs * read.depth for read in reads) * 16 == node.inputs[1].size


def test_operands_that_do_not_multiply_are_refused():
    with pytest.raises(SystolicaError, match=r"shapes \(2, 3\) and \(4, 5\)"):
        matmul_graph((2, 3), "int8", np.zeros((4, 5), "int8"))
    with pytest.raises(SystolicaError, match="cannot multiply float32 by int8"):
        product(2, 3, 4, "float32")
    with pytest.raises(SystolicaError, match="must be int8, uint8, int16 or uint16, not int32"):
        compile_graph(product(2, 3, 4, "int32"), Config())
    for shape in (0, 3, 4), (2, 0, 4):
        with pytest.raises(SystolicaError, match="an operand is empty"):
            compile_graph(product(*shape), Config())
