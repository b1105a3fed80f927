"""TFLite's types besides int8, and the choice between TFLite Micro and LiteRT."""

import numpy as np
import pytest

import systolica
from systolica.importers.tflite import import_tflite
from systolica.importers.tflite.reader import read_model
from systolica.ir import Runtime
from tests.support.evaluate import evaluate_outputs
from tests.support.micro import run_micro
from tests.support.needs import need_tflite_micro
from tests.support.random_networks import Network, random_network, single_operator
from tests.support.retyping import PRODUCTS, as_floats, as_plain, as_uint8, beside_uint8
from tests.support.tflite_writer import Model, Value, constant
from tests.support.unusual_networks import WEIGHTS, activation, alone

MOVES = ["RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SPACE_TO_DEPTH", "PAD", "PADV2"]
MOVES += ["CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "SLICE", "STRIDED_SLICE"]
FUNCTIONS = ["LOGISTIC", "TANH", "RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH"]
ARITHMETIC = [*PRODUCTS, *FUNCTIONS, "AVERAGE_POOL_2D", "MAX_POOL_2D", "ADD", "SUB", "MUL"]
ARITHMETIC += ["SOFTMAX", "MEAN", "SUM", "REDUCE_MAX"]
INT8 = np.arange(-128, 128).astype(np.int8)


def check(network, runtime=None, config=None, tolerance=0.03):
    """Integers are exact, and floats are as near as bfloat16 products allow."""
    need_tflite_micro()
    graph = network.graph()
    assert runtime in (None, graph.runtime), str(network.model)
    if config:
        inputs = [x[None] for x in network.inputs]
        found = [
            y[0] for y in systolica.run(graph, inputs, config, backend="golden").outputs.values()
        ]
    else:
        found = evaluate_outputs(graph, *network.inputs)
    for y, expected in zip(found, network.reference()[0], strict=True):
        y = np.reshape(y, expected.shape)
        if expected.dtype.kind == "f":
            error = np.linalg.norm(y - expected)
            assert error <= tolerance * np.linalg.norm(expected), str(network.model)
        else:
            np.testing.assert_array_equal(y, expected, str(network.model), strict=True)


def int8_examples(kind, count):
    networks = (single_operator(kind, seed, size=6) for seed in range(10 * count))
    of_bytes = (each for each in networks if each.model.operators and each.inputs[0].itemsize == 1)
    return [each for each, _ in zip(of_bytes, range(count), strict=False)]


@pytest.mark.parametrize("kind", ARITHMETIC + MOVES)
def test_uint8_is_exact(kind):
    for network in int8_examples(kind, 8 if kind in ARITHMETIC else 2):
        check(as_uint8(network))


@pytest.mark.parametrize("kind", [*ARITHMETIC, "QUANTIZE"])
def test_signed_types_follow_litert_where_the_model_does(kind):
    for seed in range(6):
        check(beside_uint8(single_operator(kind, seed, size=6)), Runtime.LITERT)


@pytest.mark.parametrize("kind", ARITHMETIC + MOVES)
def test_floats_are_near(kind):
    for network in int8_examples(kind, 5 if kind in ARITHMETIC else 2):
        check(as_floats(network), Runtime.TFLITE_MICRO)


@pytest.mark.parametrize("weights", ["int8", "float16"])
@pytest.mark.parametrize("kind", PRODUCTS)
def test_hybrid_and_float16_weights(kind, weights):
    for network in int8_examples(kind, 4):
        # A hybrid kernel rounds its input to 8 bits, which changes results by far more than this.
        tolerance = 5e-4 if weights == "int8" else 0.03
        network = as_floats(network, weights)
        (x,) = network.inputs  # off its even steps, which would make ties
        x *= np.random.default_rng(0).uniform(0.9, 1, x.shape)
        check(network, Runtime.LITERT, tolerance=tolerance)


@pytest.mark.parametrize("type", ["int32", "int64", "bool"])
def test_plain_integers_and_booleans(type):
    in_no_runtime = {
        "int64": ["UNPACK"],
        "bool": ["ADD", "SUB", "MUL", "SPACE_TO_DEPTH", "PACK", "SPLIT", "SPLIT_V"],
    }
    for kind in [*MOVES, "ADD", "SUB", "MUL"]:
        if kind not in in_no_runtime.get(type, []):
            check(as_plain(int8_examples(kind, 1)[0], type))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_a_fused_activation_on_int32_follows_the_runtime(kind):
    a, b, y = (Value((3,), "int32") for _ in range(3))
    examples = [np.array([-9, 2, 99], np.int32), np.ones(3, np.int32)]
    check(network := alone(kind, [a, b], y, examples, FusedActivationFunction=3))
    check(beside_uint8(network))


def test_networks_of_each_type_on_the_golden_model():
    kinds = [kind for kind in ARITHMETIC + MOVES if kind != "SOFTMAX"]
    networks = (random_network(seed, layers=5, size=6, kinds=kinds) for seed in range(30))
    convertible = [n for n in networks if all(op.kind in kinds for op in n.model.operators)][:4]
    assert len(convertible) == 4
    for network in convertible:
        check(as_uint8(network), config="edge-64")
        check(as_floats(network), config="v5e-mini")
    check(as_plain(int8_examples("CONCATENATION", 1)[0], "bool"), config="edge-64")
    check(as_plain(int8_examples("SUB", 1)[0], "int64"), config="edge-64")


@pytest.mark.parametrize("kind", [*FUNCTIONS, "QUANTIZE"])
def test_every_uint8_value(kind):
    rng = np.random.default_rng(0)
    options = {"Alpha": 0.3} if kind == "LEAKY_RELU" else {}
    for scale in np.geomspace(1e-3, 3, 25):
        output = scale * rng.choice([0.5, 2, rng.uniform(0.5, 2)]), int(rng.integers(-99, 99))
        output = {"TANH": (2**-7, 0), "LOGISTIC": (2**-8, -128)}.get(kind, output)
        x, y = (
            Value((256,), "int8", scale, int(rng.integers(-99, 99))),
            Value((256,), "int8", *output),
        )
        check(as_uint8(alone(kind, [x], y, [INT8], **options)), Runtime.LITERT)


def test_uint8_parts_are_rescaled_as_they_are_joined():
    rng = np.random.default_rng(1)
    for _ in range(20):
        y = Value((1024,), "int8", rng.uniform(0.01, 0.1), int(rng.integers(-99, 99)))
        ratios = 1, 0.5, rng.uniform(0.3, 3)
        parts = [Value((256,), "int8", y.scale * r, int(rng.integers(-99, 99))) for r in ratios]
        parts.append(constant(INT8, "int8", scale=0.03, zero=5))
        check(as_uint8(alone("CONCATENATION", parts, y, [INT8] * 3, Axis=0)), Runtime.LITERT)


@pytest.mark.parametrize("steps", [4, 6, 10, 7.3, 14, 22])
def test_the_runtimes_round_fully_connected_differently(steps):
    """One step of the output is so many of the sum, which makes ties where that is even."""
    x, y = Value((256, 1), scale=1.0), Value((256, 1), scale=steps)
    network = alone("FULLY_CONNECTED", [x, constant([[1]], "int8", scale=1.0)], y, [INT8[:, None]])
    check(network, Runtime.TFLITE_MICRO)
    check(beside_uint8(network), Runtime.LITERT)
    if steps == 4:
        assert (network.reference()[0][0] != beside_uint8(network).reference()[0][0]).any()


@pytest.mark.parametrize("channels", [1, 2])
def test_fully_connected_with_sums_near_2_to_the_30(channels):
    """There the multiplier's last bit moves a rounding threshold by a whole sum."""
    rng = np.random.default_rng(1)
    for _ in range(10):
        sx, sw = np.float32(rng.uniform(2e-4, 3e-4, 2)).tolist()
        sy = float(np.float32(sx * sw * rng.uniform(0.9, 1.1) * 1e7))
        weights = constant(np.ones((2, 1)), "int8", scale=[sw] * channels)
        bias = constant([100.5 * sy / (sx * sw)] * 2, scale=[sx * sw] * channels)
        x, y = Value((256, 1), scale=sx), Value((256, 2), scale=sy)
        check(beside_uint8(alone("FULLY_CONNECTED", [x, weights, bias], y, [INT8[:, None]])))


def test_litert_divides_the_scales_of_hard_swish_in_float32():
    x, y = Value((256,), scale=0.0915592759847641), Value((256,), "int8", 0.04993782192468643, -100)
    check(as_uint8(alone("HARD_SWISH", [x], y, [INT8])))


def test_uint8_ends_keep_tflite_micro_and_uint8_arithmetic_does_not():
    x, y = activation(4, type="uint8"), activation(4, type="uint8")
    model = Model([x], [y])
    model.add("QUANTIZE", [model.add("QUANTIZE", [x], activation(4, scale=0.2))], y)
    check(network := Network(model, [np.array([0, 3, 99, 255], np.uint8)]), Runtime.TFLITE_MICRO)
    network = beside_uint8(network)
    with pytest.raises(RuntimeError):
        run_micro(network.model, network.inputs)
    cut = import_tflite(network.model.to_bytes(), outputs=[str(network.model.tensors().index(y))])
    assert cut.runtime == Runtime.LITERT


def test_weights_behind_a_dequantize_may_be_scaled_by_channel():
    x, y = Value((3, 8), "float32"), Value((3, 5), "float32")
    model = Model([x], [y])
    stored = constant(WEIGHTS, "int8", scale=np.arange(1, 6) / 300)
    model.add(
        "FULLY_CONNECTED", [x, model.add("DEQUANTIZE", [stored], Value((5, 8), "float32"))], y
    )
    check(Network(model, [np.sin(np.arange(24, dtype=np.float32)).reshape(3, 8)]), Runtime.LITERT)


def test_a_chip_without_floats_names_one_that_has_them():
    graph = import_tflite(as_floats(int8_examples("CONV_2D", 1)[0]).model.to_bytes())
    with pytest.raises(systolica.SystolicaError, match=r"(?s)v5e-mini.*full-integer quantization"):
        systolica.compile(graph, "edge-64")


def test_an_int64_constant_must_fit_the_chips_32_bits():
    x, y = Value((1,), "int64"), Value((1,), "int64")
    with pytest.raises(systolica.SystolicaError, match="does not fit in 32 bits"):
        alone("ADD", [x, constant([1 << 40], "int64")], y, []).graph()


def test_options_may_be_vectors_and_strings_in_either_union():
    model = Model([x := activation(1, 4)], [x])
    model.add("SQUEEZE", [x], activation(4), SqueezeDims=np.array([0], np.int32))
    model.add("VAR_HANDLE", [], Value((), "resource"), SharedName="ring")
    model.add("STABLEHLO_TRANSPOSE", [x], activation(4, 1), Permutation=np.array([1, 0], np.int64))
    squeeze, handle, transpose = read_model(model.to_bytes()).operators
    assert squeeze.options["SqueezeDims"].tolist() == [0]
    assert handle.variable_name == "ring"
    assert transpose.options["Permutation"].tolist() == [1, 0]
