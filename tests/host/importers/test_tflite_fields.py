"""Each field of the schema is obeyed as TFLite Micro obeys it, or is refused; and size limits."""

import numpy as np
import pytest

from systolica.importers.tflite import import_tflite
from systolica_hdl.errors import SystolicaError
from tests.support.evaluate import evaluate_outputs, primitives
from tests.support.needs import need_tflite_micro
from tests.support.random_networks import Network, stateful_network
from tests.support.tflite_writer import Model, Value, constant
from tests.support.unusual_networks import WEIGHTS, activation

HIDDEN, CELL = 18, 19


def one(kind, operands, outputs, table="", **options):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    inputs = [value for value in operands if value.data is None] or [activation(1)]
    model = Model(inputs, list(outputs))
    model.add(kind, operands, outputs, **options)
    model.operators[0].table = table
    return model


def depthwise(multiplier):
    weights = constant(WEIGHTS[None, :2, None], "int8", scale=0.001, axis=3)
    options = {"StrideH": 1, "StrideW": 1, "DepthMultiplier": multiplier}
    x, y = activation(1, 4, 4, 4), activation(1, 4, 4, 8)
    return one("DEPTHWISE_CONV_2D", [x, weights], y, **options)


def dense(scale=0.001, **fields):
    weights = constant(WEIGHTS, "int8", scale=scale, **fields)
    return one("FULLY_CONNECTED", [activation(4, 8), weights], activation(4, 5))


def pack(count):
    return one("PACK", [activation(9), activation(9)], activation(2, 9), ValuesCount=count)


def unpack(count):
    return one("UNPACK", [activation(2, 9)], [activation(9), activation(9)], Num=count)


def strided(stride, *shape, **masks):
    bounds = map(constant, ([3, 0], [-9, 5], [stride, 1]))
    return one("STRIDED_SLICE", [activation(4, 5), *bounds], activation(*shape), **masks)


def rectified(kind, count, table):
    operands = [activation(99) for _ in range(count)]
    return one(kind, operands, activation(99), table, FusedActivationFunction=1)


def int16(kind, scales, zero=0, **options):
    a, b, y = (activation(999, type="int16", scale=scale, zero=zero) for scale in scales)
    return one(kind, [a, b], y, **options)


def padded(values, scale):
    value = constant(values, "int8", scale=scale, zero=3)
    return one("PADV2", [activation(4), constant([[1, 1]]), value], activation(6))


def gather(**options):
    return one("GATHER", [constant([4, 5]), constant([1])], Value((1,), "int32"), **options)


def lstm(index=HIDDEN, **fields):
    model = stateful_network().model
    vars(model.operators[0].inputs[index]).update(fields)
    return model


def lstm_with_stored_state():
    model = lstm()
    hidden = model.operators[0].inputs[HIDDEN]
    hidden.data = np.full(hidden.shape, 77, np.int8)
    return model


def refusal(model, **file):
    with pytest.raises(SystolicaError) as caught:
        primitives(import_tflite(model.to_bytes(**file)))
    return str(caught.value)


EMPTY = constant([], "int8", scale=0.1, zero=3)
OBEYED = {
    "depth multiplier": depthwise(2),
    "count of packed values": pack(2),
    "count of unpacked values": unpack(2),
    "count of splits": one(
        "SPLIT", [constant(-2), activation(2, 4)], [activation(1, 4), activation(1, 4)], NumSplits=1
    ),
    "split size of -1": one(
        "SPLIT_V",
        [activation(5), constant([-1, 2]), constant(0)],
        [activation(3), activation(2)],
        NumSplits=2,
    ),
    "split of a constant": one(
        "UNPACK", [constant(WEIGHTS[:2], "int8")], [Value((8,)), Value((8,))], Num=2
    ),
    "empty parts": one(
        "CONCATENATION", [EMPTY, activation(4), EMPTY, activation(2)], activation(6)
    ),
    "dropped axis with a mask": strided(2, 5, ShrinkAxisMask=1, BeginMask=1),
    "own options": rectified("ADD", 2, "AddOptions"),
    "no alpha": one("LEAKY_RELU", [activation(99)], activation(99)),
    "powers of two": int16("SUB", [2**-12, 2**-15, 2**-12], PotScaleInt16=True),
    "int16 sum with zero points": int16("ADD", [1e-4, 7e-5, 3e-4], zero=-20000),
    "padding value": padded([5], 0.1),
    "zero point of per-channel weights": dense(np.arange(1, 6) / 3000, zero=9),
    "stored state": lstm_with_stored_state(),
    "zero point of the cell": lstm(CELL, zero=900),
}


@pytest.mark.parametrize("case", OBEYED)
def test_fields_mean_what_they_mean_to_the_runtime(case):
    need_tflite_micro()
    network = Network(OBEYED[case], [])
    network.inputs = [stack[0] for stack in network.examples(1)]
    found = evaluate_outputs(network.graph(), *network.inputs)
    for value, expected in zip(found, network.reference()[0], strict=True):
        np.testing.assert_array_equal(value, expected, strict=True)


def state_as_output():
    model = lstm_with_stored_state()
    model.outputs.append(model.operators[0].inputs[HIDDEN])
    return model


def state_overwritten():
    model = lstm()
    hidden = model.operators[0].inputs[HIDDEN]
    model.inputs.append(Value(hidden.shape, scale=0.1))
    model.add("RELU", model.inputs[-1:], hidden)
    return model


REFUSED = [
    (depthwise(0), "its DepthMultiplier is 0, but its operands give 2"),
    (depthwise(1), "its DepthMultiplier is 1, but its operands give 2"),
    (pack(1), "its ValuesCount is 1, but its operands give 2"),
    (unpack(1), "its Num is 1, but its operands give 2"),
    (strided(-1, 5, ShrinkAxisMask=1), "a negative stride"),
    (strided(-1, 4, 5, EllipsisMask=1), "a negative stride"),
    (rectified("ADD", 2, "MulOptions"), "another operator's MulOptions"),
    (rectified("QUANTIZE", 1, "AddOptions"), "another operator's AddOptions"),
    (int16("MUL", [1e-4, 1e-4, 1e-3], zero=-20000), "an int16 input has a zero point"),
    (padded([5], 0.3), "differ in scale"),
    (padded([5, 6], 0.1), "its value has 2 elements"),
    (gather(Axis=1), "axis 1 does not exist"),
    (gather(BatchDims=1), "its 1 batch axes do not fit"),
    (one("CONCATENATION", [EMPTY, EMPTY], Value((0,))), "its input has shape (0,)"),
    (dense(details=2), "its weight tensor has custom, blockwise or multi-axis quantization"),
    (one("RELU", [activation(4)], Value((4,), scale=0.1, details=1)), "its output has custom"),
    (dense(external=1), "its weight tensor is stored in another file"),
    (state_as_output(), "it reads the variable tensor"),
    (state_overwritten(), "RELU: it writes a tensor that already has a value"),
]


@pytest.mark.parametrize(("model", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_fields_that_would_change_the_result_are_refused(model, message):
    assert message in refusal(model)


def test_fields_of_the_whole_file():
    assert "schema has version 4, not 3" in refusal(dense(), version=4)
    assert "compressed" in refusal(dense(), metadata=["other", "COMPRESSION_METADATA"])
    assert import_tflite(dense().to_bytes(metadata=["min_runtime_version"])).nodes


def test_a_long_lstm_is_refused_before_it_is_unrolled():
    model = lstm()
    operator = model.operators[0]
    operator.options["TimeMajor"] = True
    for value in (operator.inputs[0], *operator.outputs):
        value.shape = (2_000_000, *value.shape[1:])
    assert "it has 2,000,000 time steps; the limit is 4,096" in refusal(model)


def test_long_lists_are_refused():
    model = one("CONCATENATION", [activation(1)], activation(70_000))
    model.operators[0].inputs *= 70_000
    assert "Inputs list has 70,000 entries; the limit is 65,536" in refusal(model)


@pytest.mark.parametrize("kind", ["REDUCE_PROD", "GATHER"])
def test_one_constant_cannot_be_scanned_without_bound(kind):
    model, size = dense(), 1 << 20
    large = model.add("PAD", [constant([1]), constant([[0, size - 1]])], Value((size,), "int32"))
    operands = [constant([1]), large] if kind == "GATHER" else [large, constant([0])]
    for _ in range(50):
        model.add(kind, operands, Value((), "int32"))
    last = refusal(model).splitlines()[-2]
    assert last.endswith(f"is 16 MiB and 16 times the file's size (operator {kind.lower()}_5)")
