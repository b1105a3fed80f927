"""Imported graphs, evaluated in numpy, against TFLite Micro."""

import numpy as np
import pytest

from systolica.importers.tflite import OPERATORS
from systolica.ir import VectorOp
from systolica_hdl.isa import Function
from tests.support.evaluate import evaluate_layers, evaluate_outputs
from tests.support.needs import need_tflite_micro
from tests.support.random_functions import FORMS
from tests.support.random_networks import (
    Network,
    random_network,
    single_operator,
    with_float_ends,
)
from tests.support.random_operators import KINDS
from tests.support.tflite_writer import Model, Value, constant
from tests.support.unusual_networks import UNUSUAL, WEIGHTS, activation, alone

INT8 = np.arange(-128, 128).astype(np.int8)
INT16 = np.arange(-32768, 32768).astype(np.int16)


def check(network):
    """Compare outputs and layers, and return the runtime's layers."""
    need_tflite_micro()
    outputs, layers = network.reference()
    graph = network.graph()
    if all(port.dtype.kind != "f" for port in graph.inputs + graph.outputs):
        found = evaluate_layers(graph, *network.inputs)
        assert list(found) == list(graph.layers)
        for name, value in found.items():
            np.testing.assert_array_equal(
                value, layers[name], f"{name}\n{network.model}", strict=True
            )
    for value, expected in zip(evaluate_outputs(graph, *network.inputs), outputs, strict=True):
        np.testing.assert_array_equal(value, expected, str(network.model), strict=True)
    return layers


@pytest.mark.parametrize("kind", KINDS)
def test_operator_alone(kind):
    for seed in range(30):
        check(single_operator(kind, seed))


def test_every_operator_is_tested():
    on_shapes = {"SHAPE", "REDUCE_PROD"}
    on_variables = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"}
    on_floats = {"DEQUANTIZE", "L2_POOL_2D"}
    assert set(OPERATORS) == {*KINDS, *FORMS, *on_shapes, *on_variables, *on_floats}


@pytest.mark.slow
def test_whole_networks_are_exact_and_lively():
    varied = []
    for seed in range(150):
        layers = check(random_network(seed))
        booleans = ("equal", "not_equal", "less", "greater", "logical", "reduce_all")
        numbers = [value for name, value in layers.items() if not name.startswith(booleans)]
        varied += [len(np.unique(value)) >= 8 for value in numbers if value.size >= 64]
    assert np.mean(varied) > 0.85


def test_float_ends():
    for seed in range(40):
        network = with_float_ends(random_network(seed, layers=2), seed)
        check(network)
        assert [port.name for port in network.graph().outputs] == [
            value.name for value in network.model.outputs
        ]


@pytest.mark.parametrize("kind", ["QUANTIZE", "RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH"])
def test_every_int16_value(kind):
    """Only so many values show whether a ratio of scales was taken in float32 or float64."""
    rng = np.random.default_rng(0)
    options = {"Alpha": 0.7} if kind == "LEAKY_RELU" else {}
    for scale in [2**-12, 2**-11, 1.0003 * 2**-12, 2**-10, *rng.uniform(2e-5, 5e-4, 5)]:
        output_scale = 2**-15 if kind in ("LOGISTIC", "TANH") else scale * rng.uniform(0.8, 1.2)
        x, y = (Value(INT16.shape, "int16", each) for each in (scale, output_scale))
        check(alone(kind, [x], y, [INT16], **options))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D"])
def test_last_bits_of_the_multiplier(kind, per_channel):
    """Sums near 2^30 that cross one rounding threshold show each bit of the multiplier."""
    rng = np.random.default_rng(1)
    inner, options = ((1, 1), {"StrideH": 1, "StrideW": 1}) if kind == "CONV_2D" else ((), {})
    for _ in range(10):
        sx, sw = np.float32(rng.uniform(2e-4, 3e-4, 2)).tolist()
        sy = float(np.float32(sx * sw * rng.uniform(0.9, 1.1) * 1e7))
        scale = [sw, sw] if per_channel else sw
        weights = constant(np.ones((2, *inner, 1)), "int8", scale=scale)
        bias = constant([100.5 * sy / (sx * sw)] * 2, scale=np.multiply(sx, scale))
        x, y = Value((256, *inner, 1), scale=sx), Value((256, *inner, 2), scale=sy)
        layers = check(alone(kind, [x, weights, bias], y, [INT8.reshape(x.shape)], **options))
        assert set(layers[f"{kind.lower()}_0"].flat) == {100, 101}


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
def test_every_pair_of_int8_values_in_three_steps(kind):
    rng, tables = np.random.default_rng(2), set()
    for _ in range(100):
        a, b, y = (
            Value(shape, scale=rng.uniform(0.02, 0.1), zero=int(rng.integers(-50, 50)))
            for shape in [(256, 1), (256,), (256, 256)]
        )
        network = alone(kind, [a, b], y, [INT8[:, None], INT8], FusedActivationFunction=0)
        check(network)
        first = network.graph().nodes[0].op.result.source.offset
        assert not any(isinstance(term, VectorOp) for term in vars(first).values())
        tables.add(first.function is Function.LOOKUP)
    assert tables == {False, True}


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH", "HARD_SWISH", "SOFTMAX"])
def test_tables_over_a_wide_range_of_scales(kind):
    for scale in np.geomspace(1e-4, 100, 40):
        output = {"TANH": (2**-7, 0), "HARD_SWISH": (scale * 0.6, -100)}.get(kind, (2**-8, -128))
        x, y = Value((4, 64), "int8", scale, 5), Value((4, 64), "int8", *output)
        options = {"Beta": 1.0} if kind == "SOFTMAX" else {}
        check(alone(kind, [x], y, [INT8.reshape(64, 4).T.copy()], **options))


def test_hard_swish_divides_its_scales_in_float64():
    x, y = Value((256,), scale=0.0915592759847641), Value((256,), "int8", 0.04993782192468643, -100)
    check(alone("HARD_SWISH", [x], y, [INT8]))


def test_activation_bounds_are_divided_in_float32():
    for steps in np.arange(100.5, 120):
        x, y = Value((256,), scale=0.1), Value((256,), scale=6 / steps, zero=-10)
        zero = constant([0], "int8", scale=0.1)
        check(alone("ADD", [x, zero], y, [INT8], FusedActivationFunction=3))
        check(alone("RELU6", [y], Value(y.shape, scale=y.scale, zero=y.zero), [INT8]))


@pytest.mark.parametrize("case", UNUSUAL)
def test_unusual_networks(case):
    check(UNUSUAL[case])


def test_ellipsis_and_new_axes_follow_numpy():
    example = INT8[:120].reshape(2, 3, 4, 5)
    expected = example[1, None, ..., 3::-2]
    bounds = [constant(each) for each in ([1, 0, 0, 3], [2, 0, 0, 0], [1, 1, 1, -2])]
    masks = {"ShrinkAxisMask": 1, "NewAxisMask": 2, "EllipsisMask": 4, "EndMask": 8}
    network = alone(
        "STRIDED_SLICE", [activation(2, 3, 4, 5), *bounds], activation(*expected.shape), [], **masks
    )
    np.testing.assert_array_equal(evaluate_outputs(network.graph(), example)[0], expected)


def test_arithmetic_on_shapes_and_weights_leaves_no_layer():
    x, y = activation(1, 2, 4), activation(1, 5, scale=0.03)
    model = Model([x], [y])

    def sizes(kind, operands, *shape, **options):
        return model.add(kind, operands, Value(shape, "int32"), **options)

    shape = sizes("SHAPE", [x], 3)
    first = [constant([0]), constant([1]), constant([1])]
    batch = sizes("STRIDED_SLICE", [shape, *first], ShrinkAxisMask=1)
    rest = sizes("REDUCE_PROD", [sizes("GATHER", [shape, constant([1, 2])], 2), constant([0])])
    rest = sizes("SUB", [sizes("MUL", [rest, constant(3)]), constant(16)])
    target = sizes("PACK", [batch, rest], 2, ValuesCount=2)
    flat = model.add("RESHAPE", [x, target], activation(-1, 8))
    turned = constant(WEIGHTS.T, "int8", scale=0.001)
    weights = model.add(
        "TRANSPOSE", [turned, constant([1, 0])], activation(5, 8, scale=0.001, zero=0)
    )
    model.add("FULLY_CONNECTED", [flat, weights], y)
    model.outputs.append(target)

    graph = Network(model, []).graph()
    assert graph.layers == {"reshape_7": "RESHAPE", "fully_connected_9": "FULLY_CONNECTED"}
    assert graph.outputs[1].tensor.data.tolist() == [1, 8]
    np.testing.assert_array_equal(graph.nodes[1].inputs[1].data, WEIGHTS.T)
