"""TFLite's products and pools on the golden model against TFLite Micro, in their corner cases."""

import numpy as np
import pytest

import systolica
from tests.support.needs import need_tflite_micro
from tests.support.random_networks import Network, single_operator
from tests.support.retyping import as_floats, as_uint8, beside_uint8
from tests.support.tflite_writer import Model, Value, constant
from tests.support.unusual_networks import activation, alone

VALID = {"Padding": 1, "StrideH": 1, "StrideW": 1}


def check(network):
    """Returns the runtime's result. Integers equal it, and floats are as near as bfloat16 is."""
    need_tflite_micro()
    (expected, *_), inputs = network.reference()[0], [x[None] for x in network.inputs]
    config = "v5e-mini" if expected.dtype.kind == "f" else "edge-64"
    found, *_ = systolica.run(network.graph(), inputs, config, backend="golden").outputs.values()
    found, where = found.reshape(expected.shape), str(network.model)
    if expected.dtype.kind == "f":
        assert np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected), where
    else:
        np.testing.assert_array_equal(found, expected, where, strict=True)
    return expected


def elements(value):
    limits = np.iinfo(value.type)
    return np.random.default_rng(3).integers(limits.min, limits.max, value.shape, value.type)


def product_16x8(kind, rows, weights, bias, ratios, **options):
    """Each of the int16 `rows` times each row of `weights`, as an operator of this kind."""
    (count, depth), channels, sx = rows.shape, len(weights), 2.0**-10
    shapes = {
        "FULLY_CONNECTED": [(count, depth), (channels, depth), (count, channels)],
        "CONV_2D": [(count, 4, 4, depth // 16), (channels, 4, 4, depth // 16)],
        "DEPTHWISE_CONV_2D": [(count, 16, depth // 16, 1), (1, 16, depth // 16, channels)],
    }[kind] + [(count, 1, 1, channels)]
    axis = 0
    if kind == "DEPTHWISE_CONV_2D":
        weights, axis, options = weights.T, 3, options | {"DepthMultiplier": channels}
    scales = np.float32(ratios)
    operands = [
        Value(shapes[0], "int16", sx),
        constant(weights.reshape(shapes[1]), "int8", scale=scales, axis=axis),
        *([] if bias is None else [constant(bias, "int64", scale=sx * scales)]),
    ]
    options |= {} if kind == "FULLY_CONNECTED" else VALID
    x = rows.astype(np.int16).reshape(shapes[0])
    return alone(kind, operands, Value(shapes[2], "int16", sx), [x], **options)


KINDS = ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"]


@pytest.mark.parametrize("kind", KINDS)
def test_4096_full_scale_terms_and_a_bias_of_2_to_the_36(kind):
    rng = np.random.default_rng(0)
    rows, weights = rng.integers(-32768, 32768, (4, 4096)), rng.integers(-128, 128, (6, 4096))
    rows[0], rows[1], weights[:2], weights[2] = -32768, 32767, -128, 127
    bias = [1 << 36, -(1 << 36), (1 << 36) + 12345, 1 << 45, -77, 1 << 20]
    ratios = [3.1e-7, 2.9e-7, 3.3e-7, 1.7e-10, 1.1e-4, 0.3]
    y = check(product_16x8(kind, rows, weights, bias, ratios))
    assert np.all(np.abs(y[..., :4].astype(int)) < 32767)
    assert {*y[..., 5].flat} == {-32768, 32767}


@pytest.mark.parametrize("depth", [16, 1600])
@pytest.mark.parametrize("exponents", [range(-3, 7), range(-16, -3), range(-30, -16)])
def test_64_bit_sums_round_once_at_every_scale(depth, exponents):
    """The rows count up by one, past a bias that puts a tie or a near tie among them."""
    ratios = np.outer(2.0 ** np.array(exponents), [0.5, 0.77, 0.999999]).ravel()
    rows, weights = np.zeros((64, depth)), np.full((len(ratios), depth), 127)
    rows[:, 0], weights[:, 0] = np.arange(-32, 32), 1
    cut = np.minimum(np.rint(np.frexp(np.float32(ratios))[0] * 2.0**15), 2**15 - 1)
    steps = np.ldexp(cut, np.frexp(np.float32(ratios))[1] - 15)
    bias = np.rint(np.resize([0.5, -0.5], len(ratios)) / steps)
    network = product_16x8("FULLY_CONNECTED", rows, weights, bias, ratios)
    assert np.all(np.ptp(check(network), axis=0) > 0)
    products = [node for node in network.graph().nodes if node.op.macs(*node.inputs)]
    assert len(products) == (1 if depth == 16 else 2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bias_type", [0, 2, 4])
def test_the_width_of_sums_that_have_no_bias(kind, bias_type):
    rng = np.random.default_rng(1)
    rows, weights = rng.integers(-32768, 32768, (20, 16)), rng.integers(-128, 128, (5, 16))
    options = {} if kind == "DEPTHWISE_CONV_2D" else {"QuantizedBiasType": bias_type}
    check(product_16x8(kind, rows, weights, None, [0.00213] * 5, **options))


@pytest.mark.parametrize("kind", ["TRANSPOSE_CONV", "BATCH_MATMUL"])
def test_other_types_and_litert(kind):
    for seed in range(5):
        network = single_operator(kind, seed, size=5)
        check(beside_uint8(network))
        check(as_floats(network))
        if kind == "TRANSPOSE_CONV" and network.inputs[0].itemsize == 1:
            network.model.operators[0].inputs[3:] = []
            weights = network.model.operators[0].inputs[1]
            weights.scale = float(np.mean(weights.scale))
            check(as_uint8(network))


@pytest.mark.parametrize("type", ["int16", "float32"])
def test_wider_activations_times_int8_weights(type):
    scales = (None, None) if type == "float32" else (1e-3, 3e-3)
    x, y = Value((1, 2, 3, 8), type, scales[0]), Value((1, 2, 3, 5), type, scales[1])
    example = np.random.default_rng(0).normal(0, 5000, x.shape).astype(type)
    data = np.maximum(elements(Value((5, 8))), -127)
    weights = constant(data, "int8", scale=0.01)
    check(alone("BATCH_MATMUL", [x, weights], y, [example], AdjY=True))
    operands = [constant(y.shape), constant(data[:, None, None], "int8", scale=0.01), x]
    check(alone("TRANSPOSE_CONV", operands, y, [example], **VALID))


@pytest.mark.parametrize("kind", KINDS)
def test_computed_weights(kind):
    for seed in range(4):
        network = single_operator(kind, seed, size=4)
        _, weights, *bias = network.model.operators[0].inputs
        network.model.inputs.append(weights)
        network.inputs.append(weights.data)
        weights.type, weights.scale, weights.data = "int8", float(np.mean(weights.scale)), None
        weights.name, weights.zero = "weights", 5 * (kind == "FULLY_CONNECTED")
        for value in filter(None, bias):
            value.scale = network.model.inputs[0].scale * weights.scale
        check(network)


@pytest.mark.parametrize("type", ["int16", "int32"])
def test_narrow_biases_of_an_int16_transposed_convolution(type):
    x, y = Value((1, 6, 5, 8), "int16", 1e-3), Value((1, 6, 5, 3), "int16", 3e-3)
    weights = constant(elements(Value((3, 1, 1, 8))), "int8", scale=0.01)
    operands = [constant(y.shape), weights, x, constant([-30000, 7, 999], type, scale=1e-5)]
    options = VALID | {"QuantizedBiasType": 2 * (type == "int32")}
    check(alone("TRANSPOSE_CONV", operands, y, [elements(x)], **options))


def test_the_last_bits_of_a_batch_matmuls_multiplier():
    """Sums near 2^29 cross one rounding threshold, which a product of scales in float32 moves."""
    a, b = np.full((64, 8192), 127, np.int8), np.full((8192, 1), 127, np.int8)
    a[:, 0], b[0] = np.arange(-32, 32), -127
    middle = 8191 * 255 * 255 + 128
    for sa, sb in np.float32(np.random.default_rng(1).uniform(0.01, 0.02, (3, 2))).tolist():
        left, right = Value(a.shape, scale=sa, zero=-128), constant(b, "int8", scale=sb, zero=-128)
        y = Value((64, 1), scale=float(np.float32(sa * sb * middle / 100.5)))
        assert {*check(alone("BATCH_MATMUL", [left, right], y, [a], AdjX=False)).flat} == {100, 101}


@pytest.mark.parametrize(("taps", "stride"), [(2, 2), (3, 2), (4, 2), (8, 4)])
def test_a_transposed_convolution_multiplies_no_inserted_zeros(taps, stride):
    x, y = activation(1, 6, 6, 16), activation(1, 6 * stride, 6 * stride, 16)
    weights = constant(np.ones((16, taps, taps, 16)), "int8", scale=0.01)
    options = {"Padding": 0, "StrideH": stride, "StrideW": stride}
    network = alone("TRANSPOSE_CONV", [constant(y.shape), weights, x], y, [], **options)
    assert systolica.compile(network.graph(), "edge-256").macs == 6 * 6 * weights.data.size


def pool(kind, x, height, width, **options):
    options = {"Padding": 0, "StrideH": 1, "StrideW": 1} | options
    batch, rows, columns, channels = x.shape
    shape = (batch, -(-rows // options["StrideH"]), -(-columns // options["StrideW"]), channels)
    y = Value(shape, x.type, x.scale, x.zero)
    return alone(kind, [x], y, [elements(x)], FilterHeight=height, FilterWidth=width, **options)


@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_wide_pools(kind):
    x, wide = activation(2, 5, 90, 3), activation(1, 40, 9, 2, type="int16", zero=0)
    check(pool(kind, x, 4, 75, StrideH=2, FusedActivationFunction=1))
    check(pool(kind, x, 1000, 999, StrideW=3))
    check(pool(kind, wide, 20, 6))
    check(as_floats(pool(kind, x, 3, 29)))
    check(as_uint8(pool(kind, x, 2, 16)))


@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_a_pools_code_hardly_depends_on_its_window(kind):
    """Each factor of 8 adds a pass, up to a window of twice the image's size."""
    x = activation(1, 7, 300, 3)
    programs = (systolica.compile(pool(kind, x, 6, width).graph()) for width in (30, 302, 30000))
    narrow, *wide = (len(program.image.code) for program in programs)
    assert max(wide) < 3 * narrow < 15_000


def test_l2_pool():
    for seed in range(4):
        network = as_floats(single_operator("AVERAGE_POOL_2D", seed, size=6))
        network.model.operators[0].kind = "L2_POOL_2D"
        check(network)


def dilated(pixels, blocks, padding, crops, *, kind="CONV_2D", same=False, lead=0, after=()):
    """A convolution of 3 taps between the shuffles. One axis is given so many `lead`ing ones."""
    rng, x = np.random.default_rng(5), activation(2, *pixels, 4)
    net, batch = Model([x]), 2 * int(np.prod(blocks))
    inner = ((np.sum(padding, 1) + pixels) // blocks).tolist()
    outer = [size - 2 * (not same) for size in inner]

    def flat(sizes):
        return sizes if len(sizes) == 2 else [*[1] * lead, *sizes, *[1] * (1 - lead)]

    operands = [x, constant(blocks), constant(padding)]
    y = net.add("SPACE_TO_BATCH_ND", operands, activation(batch, *inner, 4))
    if len(pixels) == 1:
        y = net.add("EXPAND_DIMS", [y, constant(2 - lead)], activation(batch, *flat(inner), 4))
    options = (
        VALID | {"Padding": int(not same)} | ({} if kind == "CONV_2D" else {"DepthMultiplier": 1})
    )
    shape = (4 if kind == "CONV_2D" else 1, *flat([3] * len(pixels)), 4)
    weights = constant(rng.integers(-127, 128, shape), "int8", scale=0.003)
    y = net.add(kind, [y, weights], activation(batch, *flat(outer), 4), **options)
    if len(pixels) == 1:
        y = net.add("RESHAPE", [y, constant([batch, *outer, 4])], activation(batch, *outer, 4))
    for name in after:
        bias = [constant([5, -60, 70, 9], "int8", scale=0.05)] * (name == "ADD")
        y = net.add(name, [y, *bias], activation(*y.shape, scale=0.09))
    sizes = (np.multiply(outer, blocks) - np.sum(crops, 1)).tolist()
    operands = [y, constant(blocks), constant(crops)]
    net.outputs = [net.add("BATCH_TO_SPACE_ND", operands, activation(2, *sizes, 4, scale=y.scale))]
    return Network(net, [elements(x)])


DILATED = {
    "padded": dilated([7, 8], [2, 3], [[2, 3], [3, 4]], [[0, 1], [0, 1]]),
    "cropped": dilated([8, 9], [2, 3], [[0, 0], [0, 0]], [[3, 0], [1, 5]], same=True),
    "depthwise": dilated([6, 6], [2, 2], [[2, 2]] * 2, [[0, 0]] * 2, kind="DEPTHWISE_CONV_2D"),
    "one axis": dilated([13], [4], [[8, 3]], [[0, 3]], lead=1, after=["ADD", "RELU"]),
    "one axis, first": dilated([12], [2], [[2, 2]], [[0, 0]]),
}


@pytest.mark.parametrize("case", DILATED)
def test_shuffles_around_a_convolution_become_a_dilation(case):
    """TFLite Micro pads with a stored 0, so only under LiteRT does the padding vanish too."""
    for network in DILATED[case], beside_uint8(DILATED[case]):
        assert len(np.unique(check(network))) > 20
        ops = [node.op for node in network.graph().nodes]
        (conv,) = (op for op in ops if op.name == "ArrayConv")
        assert max(conv.window.dilation) > 1
        assert "Transpose" not in {op.name for op in ops}
    assert "ConstantPad" not in {op.name for op in ops}
