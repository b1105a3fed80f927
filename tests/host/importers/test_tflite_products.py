"""TFLite's products on the golden model against TFLite Micro, in their corner cases."""

import numpy as np
import pytest

import systolica
from tests.support.micro import run_micro
from tests.support.needs import need_tflite_micro
from tests.support.tflite_writer import Value, constant
from tests.support.unusual_networks import alone

VALID = {"Padding": 1, "StrideH": 1, "StrideW": 1}


def check(network, config="edge-64"):
    """Returns the result, which equals the runtime's."""
    need_tflite_micro()
    expected = run_micro(network.model, network.inputs)[network.model.outputs[0]]
    inputs = [x[None] for x in network.inputs]
    found = systolica.run(network.graph(), inputs, config, backend="golden").output
    np.testing.assert_array_equal(found.reshape(expected.shape), expected, strict=True)
    return expected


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
