"""TFLite's functions of each element, comparisons and reductions, in every type."""

import numpy as np
import pytest

import systolica
from systolica.importers.tflite import import_tflite
from systolica.ir import Runtime
from tests.support.evaluate import evaluate_outputs
from tests.support.micro import run_micro
from tests.support.needs import need_tflite_micro
from tests.support.random_functions import COMPARISONS, FORMS, fresh, plain_elements
from tests.support.random_networks import Network
from tests.support.random_operators import Draft
from tests.support.retyping import beside_uint8
from tests.support.tflite_writer import Model, Value, constant
from tests.support.unusual_networks import alone

INT8 = np.arange(-128, 128).astype(np.int8)
INT16 = np.arange(-32768, 32768).astype(np.int16)
ONLY_IN_MICRO = {("SQUARED_DIFFERENCE", "int16"), ("ADD_N", "int8"), ("CUMSUM", "int8")}
ONLY_IN_MICRO |= {("ZEROS_LIKE", "int8")}
CASES = [(kind, type) for kind, form in FORMS.items() for type in form.types]


def drawn(kind, type, seed):
    draft = Draft(np.random.default_rng([seed, *kind.encode()]), size=6)
    x = fresh(draft, draft.shape(draft.between(1, 4)), type)
    FORMS[kind].make(draft, kind, x)
    model = draft.model
    model.outputs = model.operators[-1].outputs
    return Network(
        model, [np.asarray(plain_elements(draft, v.shape, v.type)) for v in model.inputs]
    )


def check(network, *, on_chip=False, steps=0):
    """Integers are exact. On the chip, only a model with floats gets a chip with floats."""
    need_tflite_micro()
    graph = network.graph()
    if on_chip:
        floats = any(value.type == "float32" for value in network.model.tensors())
        inputs, config = [x[None] for x in network.inputs], "v5e-mini" if floats else "edge-64"
        found = systolica.run(graph, inputs, config, backend="golden").outputs.values()
    else:
        found = evaluate_outputs(graph, *network.inputs)
    for y, expected in zip(found, network.reference()[0], strict=True):
        y, message = np.reshape(y, expected.shape), str(network.model)
        assert y.dtype == expected.dtype, message
        if y.dtype.kind == "f":
            np.testing.assert_allclose(y, expected, 1e-4, 1e-5, err_msg=message)
        else:
            np.testing.assert_allclose(y.astype(int), expected, 0, steps, err_msg=message)
    return graph


@pytest.mark.parametrize(("kind", "type"), CASES)
def test_each_type(kind, type):
    steps = int((kind, type) == ("SQRT", "int16"))
    for seed in range(2):
        network = drawn(kind, type, seed)
        on_chip = not seed and type == FORMS[kind].types[0] != "float32"
        if check(network, on_chip=on_chip, steps=steps).runtime == Runtime.LITERT:
            if (kind, type) != ("GREATER", "int16"):  # which it runs, with wrong results
                with pytest.raises(RuntimeError):
                    run_micro(network.model, network.inputs)
        elif seed and (kind, type) not in ONLY_IN_MICRO:
            check(beside_uint8(network), steps=steps)


def in_both_runtimes(network, **tolerance):
    if check(network, **tolerance).runtime != Runtime.LITERT:
        check(beside_uint8(network), **tolerance)


@pytest.mark.parametrize("kind", ["ABS", "NEG", "EXP", "LOG", "GELU", "RSQRT", "SQRT", "PRELU"])
@pytest.mark.parametrize("values", [INT8, INT16], ids=["int8", "int16"])
def test_every_value(kind, values):
    """Only so many values show whether a ratio of scales was taken in float32 or float64."""
    rng, type = np.random.default_rng(0), values.dtype.name
    step = 1 / np.iinfo(type).max
    values = values[values >= 0] if kind in ("LOG", "RSQRT", "SQRT") else values
    for approximate in (False, True):
        x, y = (Value(values.shape, type, step * rng.uniform(2, 8)) for _ in range(2))
        slope = [constant([-77], "int8", scale=0.0093, zero=3)] if kind == "PRELU" else []
        options = {"Approximate": approximate} if kind == "GELU" else {}
        network = alone(kind, [x, *slope], y, [values], **options)
        in_both_runtimes(network, steps=int((kind, type) == ("SQRT", "int16")))


@pytest.mark.parametrize("kind", ["DIV", "SQUARED_DIFFERENCE", "PRELU", *COMPARISONS])
def test_every_pair_of_int8_values(kind):
    rng = np.random.default_rng(1)
    for scale in (0.01, 0.9):
        a, b, y = (
            Value(shape, scale=scale * rng.uniform(0.5, 1), zero=int(rng.integers(-50, 50)))
            for shape in [(256, 256), (256,), (256, 256)]
        )
        y = Value(y.shape, "bool") if kind in COMPARISONS else y
        options = {"FusedActivationFunction": 0} if kind == "DIV" else {}
        second = np.where(b.zero == INT8, 99, INT8) if kind == "DIV" else INT8
        in_both_runtimes(
            alone(kind, [a, b], y, [INT8.repeat(256).reshape(a.shape), second], **options)
        )


@pytest.mark.parametrize(
    ("kind", "type", "output"),
    [
        ("LOG_SOFTMAX", "int8", (2**-4, 127)),
        ("L2_NORMALIZATION", "int8", (2**-7, 0)),
        ("L2_NORMALIZATION", "uint8", (2**-7, 128)),
        ("SOFTMAX", "int16", (2**-15, 0)),
    ],
)
def test_many_rows_of_every_size_of_sum(kind, type, output):
    rng, (least, most) = np.random.default_rng(2), (np.iinfo(type).min, np.iinfo(type).max)
    options = {"SOFTMAX": {"Beta": 1.0}, "L2_NORMALIZATION": {"FusedActivationFunction": 0}}
    for length, reach in [(2, 1), (3, 30), (10, 8), (40, 3), (40, 300), (700, 0.5)]:
        shape, zero = (10_000 // length, length), output[1] * (type == "uint8")
        spread = np.geomspace(0.2, most - least, shape[0])[:, None]
        values = np.clip(np.rint(rng.normal(zero, spread, shape)), least, most).astype(type)
        x, y = Value(shape, type, reach / (most - least), zero), Value(shape, type, *output)
        in_both_runtimes(alone(kind, [x], y, [values], **options.get(kind, {})))


def test_floor_division_of_floats_does_not_round_up():
    x, y = Value((40,), "float32"), Value((40,), "float32")
    check(alone("FLOOR_DIV", [x, constant(0.1, "float32")], y, [np.arange(-20, 20, dtype="f")]))


@pytest.mark.parametrize("length", [256, 257])
@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
def test_the_first_of_equals_in_a_long_row(kind, length):
    values = np.random.default_rng(3).choice(np.array([0, 1, 254, 255], np.uint8), (9, length))
    values[:2], values[2:4] = 0, 255
    values[1, -1], values[3, -1] = 255, 0
    x, y = Value(values.shape, "uint8", 0.1), Value((9,), "int64")
    check(alone(kind, [x, constant(1)], y, [values], OutputType=4), on_chip=True)


def test_an_extreme_is_rescaled_to_its_output():
    x, y = Value((2, 3), scale=0.1, zero=1), Value((2,), scale=0.2, zero=-5)
    network = alone("REDUCE_MAX", [x, constant([1])], y, [], KeepDims=False)
    found = evaluate_outputs(network.graph(), np.array([[1, 21, 5], [-9, -7, -50]], np.int8))
    assert found[0].tolist() == [5, -9]


def test_an_image_that_is_cast_and_quantized_needs_no_floats():
    model = Model([x := Value((256,), "uint8")])
    real = model.add("CAST", [x], Value(x.shape, "float32"))
    model.outputs = [model.add("QUANTIZE", [real], Value(x.shape, scale=1.3, zero=-128))]
    network = Network(model, [INT8.view(np.uint8)])
    graph = import_tflite(model.to_bytes())
    found = systolica.run(graph, network.inputs[0], "edge-64", backend="golden").output
    np.testing.assert_array_equal(found, network.reference()[0][0])
