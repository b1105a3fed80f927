"""ONNX's products and pools on the golden model, in floats and quantized, against onnxruntime."""

import numpy as np
import pytest

import systolica
from systolica.compiler.graph.support import float_layers
from systolica.importers import import_model
from tests.support.evaluate import evaluate_outputs, primitives
from tests.support.onnx_networks import Network, average_pool, convolution, max_pool
from tests.support.onnx_runtime import pieces, quantized, run_onnxruntime


def weights(net, *shape, axis=None):
    """Quantized, with a scale and a zero point for each index of `axis`."""
    count = () if axis is None else shape[axis]
    scale = np.asarray(net.rng.uniform(0.002, 0.004, count), np.float32)
    zero = np.asarray(net.rng.integers(-9, 9, count), np.int8)
    integers = net.rng.integers(-128, 128, shape, np.int8)
    return net.add("DequantizeLinear", integers, scale, zero, axis=axis or 0)


def other(net, x, *shape):
    """A second activation, with a scale of its own."""
    y = net.add("Reshape", net.add("Neg", x), list(shape))
    return net.rounded(y, 0.0523, 7)


def steps_apart(make, shape, saved):
    """Each result's distance from onnxruntime's, for an operator between DQ and Q."""
    net = Network(shape, opset=20)
    model = net.model(net.rounded(make(net, net.rounded("x", 0.0317, -11)), 0.0571, 3))
    (expected,) = run_onnxruntime(model, {"x": (x := net.samples())}).values()
    found = systolica.run(saved(model), x, "edge-64", backend="golden").output
    assert found.shape == expected.shape
    assert len(np.unique(expected)) > 3
    return np.rint(np.abs(found - expected) / 0.0571)


def attention(net, x):
    keys = net.rounded(
        net.add("Transpose", other(net, x, 2, 3, 5, 6), perm=[0, 1, 3, 2]), 0.0523, 7
    )
    return net.add("MatMul", x, keys)


MATMULS = {
    "attention": attention,
    "broadcast": lambda net, x: net.add("MatMul", x, other(net, x, 5, 2, 1, 6, 3)),
    "one matrix": lambda net, x: net.add("MatMul", x, other(net, x, 6, 30)),
    "constant on the left": lambda net, x: net.add("MatMul", weights(net, 7, 5), x),
    "scaled by row": lambda net, x: net.add("MatMul", weights(net, 7, 5, axis=0), x),
    "constant stack": lambda net, x: net.add("MatMul", x, weights(net, 2, 1, 6, 4)),
    "scaled by matrix": lambda net, x: net.add("MatMul", x, weights(net, 3, 6, 4, axis=0)),
}


@pytest.mark.parametrize("case", MATMULS)
def test_quantized_matmul(case, saved):
    """onnxruntime has an integer kernel only where each operand has one scale."""
    steps = steps_apart(MATMULS[case], [2, 3, 5, 6], saved)
    assert steps.max() <= case.startswith("scaled")


def assert_floats_agree(net, saved, *outputs, on_chip=False):
    model, x = net.model(*outputs), net.samples()
    if on_chip:
        found = systolica.run(saved(model), x, "v5e-mini", backend="golden").outputs.values()
    else:
        found = evaluate_outputs(import_model(saved(model)), x)
    for y, expected in zip(found, run_onnxruntime(model, {"x": x}).values(), strict=True):
        assert y.shape == expected.shape, net.nodes
        assert np.linalg.norm(y - expected) <= 0.02 * np.linalg.norm(expected), net.nodes


def transposed_convolution(net, x):
    _, channels, *pixels = net.shape(x)
    groups, outputs = net.pick(1, 1, channels, 2 - channels % 2), net.pick(1, 2, 3)
    kernel, strides, gaps = (
        [net.pick(*choices) for _ in pixels] for choices in ((1, 2, 3, 4), (1, 2, 2, 3), (1, 1, 2))
    )
    extra = [int(net.rng.integers(stride)) for stride in strides]
    whole = np.subtract(pixels, 1) * strides + np.subtract(kernel, 1) * gaps + 1 + extra
    options = net.pick(
        {"auto_pad": net.pick("SAME_UPPER", "SAME_LOWER", "VALID")},
        {"pads": [int(net.rng.integers((size + 1) // 2)) for size in [*whole] * 2]},
        {"output_shape": [max(int(size) - net.pick(0, 1), 1) for size in whole]},
    )
    options |= {"strides": strides, "dilations": gaps, "output_padding": extra, "group": groups}
    operands = [net.normal(channels, outputs, *kernel, over=channels), net.normal(groups * outputs)]
    return net.add("ConvTranspose", x, *operands[: net.pick(1, 2)], **options)


def computed_weights(net, x):
    channels = net.shape(x)[1]
    groups, window = 2 - channels % 2, net.window(x)
    ends = [channels // groups, *window["kernel_shape"]]
    kernels = net.add("Slice", x, [0] * len(ends), ends, [*range(1, len(ends) + 1)])
    kernels = net.add("Concat", kernels, net.add("Tanh", kernels), axis=0)
    return net.add("Conv", x, kernels, group=groups, **window)


def lp_pool(net, x):
    if net.pick(0, 0, 1):
        return net.add("GlobalLpPool", x, p=net.pick(1, 2, 3))
    return net.add("LpPool", x, p=net.pick(1, 2, 3), **net.window(x))


def wide_pool(net, x):
    kernel = [int(net.rng.integers(size, 2 * size)) for size in net.shape(x)[2:]]
    window = {"kernel_shape": kernel, "pads": [size // 2 for size in kernel] * 2}
    if net.pick(0, 1):
        return net.add("MaxPool", x, **window)
    return net.add("AveragePool", x, count_include_pad=net.pick(0, 1), **window)


def random_image(seed):
    """Of one to three dimensions."""
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    pixels = rng.integers(1, (30, 9, 6)[rank - 1], rank).tolist()
    return Network([int(rng.integers(1, 3)), int(rng.integers(1, 5)), *pixels], seed, opset=20)


BLOCKS = [transposed_convolution, convolution, computed_weights, max_pool, average_pool, wide_pool]


@pytest.mark.parametrize("block", [*BLOCKS, lp_pool])
def test_random_windows_in_floats(block, saved):
    for seed in range(45 if block is transposed_convolution else 9):
        net = random_image(seed)
        assert_floats_agree(net, saved, block(net, "x"), on_chip=seed == 2)


@pytest.mark.parametrize("block", BLOCKS)
def test_random_windows_quantized(block, saved):
    """As onnxruntime's quantizer writes them, and with no floats left."""
    for seed in range(6):
        net = random_image(seed)
        y = block(net, net.conv("x", 4))
        # The quantizer fails on the bias of a transposed convolution in groups, scaled by channel.
        groups = [each.i for each in net.nodes[-1].attribute if each.name == "group"]
        per_channel = seed > 1 and (block is not transposed_convolution or groups == [1])
        model = quantized(net.model(y), {"x": net.samples()}, per_channel=per_channel)
        for piece in pieces(model, {"x": net.samples()}):
            graph = import_model(saved(piece.model))
            assert not float_layers(primitives(graph))
            (found,) = evaluate_outputs(graph, *piece.inputs)
            assert found.shape == piece.expected.shape
            assert np.abs(found.astype(int) - piece.expected).max() <= 1, piece.kinds


@pytest.mark.parametrize("seed", range(3))
def test_max_pool_indices(seed, saved):
    """Rounding makes ties, of which the first wins."""
    net = random_image(seed + 3)
    options = net.window("x", dilated=True) | {"storage_order": seed % 2}
    _, indices = net.add("MaxPool", net.add("Round", "x"), outputs=2, **options)
    model, x = net.model(net.add("Cast", indices, to=1)), net.samples()
    (expected,) = run_onnxruntime(model, {"x": x}).values()
    np.testing.assert_array_equal(evaluate_outputs(import_model(saved(model)), x)[0], expected)


EINSUMS = {
    "bhqd,bhkd->bhqk": [(2, 3, 5, 6)],
    "bhqd,kd": [(4, 6)],
    "...qd, ...dk -> ...kq": [(1, 3, 6, 2)],
    "abcd,dce->ea": [(6, 5, 6)],
    "abcd,cd->dacb": [(5, 6)],
    "abcd,dd->cab": [(6, 6)],
    "abcd->db": [],
}


@pytest.mark.parametrize("equation", EINSUMS)
def test_einsum(equation, saved):
    net, shapes = Network([2, 3, 5, 6]), EINSUMS[equation]
    y = net.add("Einsum", "x", *(net.normal(*shape) for shape in shapes), equation=equation)
    assert_floats_agree(net, saved, y)


def test_einsum_of_three_operands(saved):
    net = Network([3, 3, 4])
    y = net.add("Einsum", net.normal(4, 2), "x", "x", equation="ck,aac,dec->ek")
    assert_floats_agree(net, saved, y, on_chip=True)


@pytest.mark.parametrize("is_constant", [False, True])
def test_quantized_einsum(is_constant, saved):
    def make(net, x):
        if is_constant:
            return net.add("Einsum", weights(net, 4, 6, 3, axis=0), x, equation="edh,bhqd->bqe")
        return net.add("Einsum", x, other(net, x, 2, 5, 3, 6), equation="bhqd,bkhd->bhqk")

    assert steps_apart(make, [2, 3, 5, 6], saved).max() <= 1


@pytest.mark.parametrize("kind", ["QLinearMatMul", "MatMulInteger"])
def test_integer_operators_of_two_activations(kind, saved):
    net = Network([2, 5, 6], opset=20)
    grids = (0.0317, np.uint8(120)), (0.0523, np.uint8(131))
    a = net.add("QuantizeLinear", "x", *grids[0])
    b = net.add(
        "Reshape", net.add("QuantizeLinear", net.add("Neg", net.rounded("x")), *grids[1]), [6, 10]
    )
    if kind == "MatMulInteger":
        y = net.add("Cast", net.add(kind, a, b, grids[0][1], grids[1][1]), to=1)
    else:
        product = net.add(kind, a, *grids[0], b, *grids[1], 0.07, np.uint8(99))
        y = net.add("DequantizeLinear", product, 1.0, np.uint8(99))
    model, x = net.model(y), net.samples()
    (expected,) = run_onnxruntime(model, {"x": x}).values()
    np.testing.assert_array_equal(evaluate_outputs(import_model(saved(model)), x)[0], expected)


def test_a_volume_that_the_references_average_differently_is_refused(saved):
    net = Network([1, 1, 6, 6, 6])
    window = {"kernel_shape": [2] * 3, "strides": [2] * 3, "dilations": [2] * 3, "ceil_mode": 1}
    model = net.model(net.add("AveragePool", "x", count_include_pad=1, **window))
    with pytest.raises(systolica.SystolicaError, match="the standard and onnxruntime disagree"):
        systolica.compile(saved(model), "v5e-mini")


def test_an_integer_bias_that_has_no_integer_form_is_refused(saved):
    net, grid = Network([2, 3], opset=20), (0.05, np.int8(0))
    a, b, bias = (
        net.add("QuantizeLinear", "x", *grid),
        np.ones((3, 4), np.int8),
        np.eye(2, 4, dtype=np.int32),
    )
    y = net.add("QGemm", a, *grid, b, *grid, bias, domain="com.microsoft")
    model = net.model(y)
    model.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(systolica.SystolicaError, match="not one constant for each channel"):
        systolica.compile(saved(model), "v5e-mini")
