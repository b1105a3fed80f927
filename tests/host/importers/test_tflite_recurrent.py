"""TFLite's SVDF and LSTM in each of their types, as streams, against the runtimes."""

import copy

import numpy as np
import pytest

import systolica
from systolica.ir import Runtime
from systolica.ir.interpreter import interpret
from systolica_hdl.errors import SystolicaError
from tests.support.micro import run_file
from tests.support.needs import need_litert, need_tflite_micro
from tests.support.random_networks import LSTM, Network, single_operator
from tests.support.retyping import as_floats, beside_uint8
from tests.support.tflite_writer import Model, Value, constant


def streams(network, steps, config=None, examples=None):
    """The first output over some steps, as computed here and by the runtime that is named."""
    graph, examples = network.graph(), examples or network.examples(steps)
    need_litert() if graph.runtime == Runtime.LITERT else need_tflite_micro()
    runs = [list(inputs) for inputs in zip(*examples, strict=True)]
    expected = np.stack(
        [y for y, *_ in run_file(graph.runtime.name, network.model.to_bytes(), runs)]
    )
    if config:
        result = systolica.run(graph, examples, config, backend="golden", carry_state=True)
        return next(iter(result.outputs.values())).reshape(expected.shape), expected
    values, found = None, []
    for inputs in runs:
        values = interpret(graph, *inputs, previous=values)
        found.append(values[graph.outputs[0].tensor])
    return np.stack(found), expected


def networks(kind, count, state="int8"):
    """So many whose first state has this type."""
    drafts = (single_operator(kind, seed, size=6) for seed in range(20 * count))
    found = [
        each
        for each in drafts
        if [x.type for x in each.model.tensors() if x.variable][:1] == [state]
    ]
    assert len(found) >= count
    return found[:count]


@pytest.mark.parametrize("state", ["int8", "int16"])
@pytest.mark.parametrize(("kind", "steps"), [("SVDF", 20), (LSTM, 3)])
def test_integer_streams_are_exact(kind, steps, state):
    for index, network in enumerate(networks(kind, 3, state)):
        found, expected = streams(network, steps, None if index else "edge-64")
        assert np.ptp(expected.astype(int)) > 50
        np.testing.assert_array_equal(found, expected, str(network.model), strict=True)


def test_svdf_follows_litert_where_the_model_does():
    for network in networks("SVDF", 3, "int16"):
        network.model.operators[0].options["FusedActivationFunction"] = 1  # it takes only RELU
        np.testing.assert_array_equal(*streams(beside_uint8(network), 20), strict=True)


def test_an_integer_lstm_does_not_claim_to_follow_litert():
    with pytest.raises(SystolicaError, match="rounds as TFLite Micro does"):
        beside_uint8(networks(LSTM, 1)[0]).graph()


def with_weak_feedback(network):
    """An LSTM with strong feedback is chaotic, and amplifies any rounding."""
    for weights in network.model.operators[0].inputs[5:9]:
        if weights.scale:
            weights.scale /= 4
        else:
            weights.data /= 4
    return network


def as_hybrid(network):
    floats = as_floats(network)
    pairs = zip(floats.model.tensors(), copy.deepcopy(network.model).tensors(), strict=True)
    for value, original in pairs:
        if original.type == "int8" and original.data is not None:
            vars(value).update(vars(original), data=np.maximum(original.data, -127))
    return floats


@pytest.mark.parametrize(
    ("retype", "runtime"), [(as_floats, Runtime.TFLITE_MICRO), (as_hybrid, Runtime.LITERT)]
)
@pytest.mark.parametrize(("kind", "steps"), [("SVDF", 12), (LSTM, 2)])
def test_float_streams_are_near(kind, steps, retype, runtime):
    for index, integers in enumerate(networks(kind, 3)):
        network = with_weak_feedback(retype(integers))
        assert network.graph().runtime == runtime
        found, expected = streams(
            network, steps, None if index or retype is as_hybrid else "v5e-mini"
        )
        assert np.linalg.norm(found - expected) <= 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("kind", ["SVDF", LSTM])
def test_hybrid_inputs_are_rounded_as_litert_rounds_them(kind, asymmetric):
    """One large element, which the weights ignore, leaves few steps for the others."""
    network = next(each for each in networks(kind, 6) if each.inputs[0].shape[-1] > 3)
    (op,) = (network := with_weak_feedback(as_hybrid(network))).model.operators
    op.options["AsymmetricQuantizeInputs"] = asymmetric
    for weights in op.inputs[1 : 5 if kind == LSTM else 2]:
        weights.data[:, 0] = 0
    (x,) = network.examples(2)
    x[..., 0] = 200
    found, expected = streams(network, 2, examples=[x])
    assert np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(("depth", "bias"), [(4096, 2**36), (4096, 0), (5, -(2**36))])
def test_an_int16_lstm_whose_sums_pass_32_bits(depth, bias):
    rng, units = np.random.default_rng(0), 3
    x, y = Value((1, 2, depth), "int16", 2.0**-15), Value((1, 2, units), "int16", 2.0**-15)
    hidden, cell = (Value((1, units), "int16", s, variable=True) for s in (y.scale, 2.0**-12))
    scales = rng.uniform(0.5, 1, 4) * 2.0**15 / max(abs(bias), 2**34)
    rows = np.repeat([[-128], [127], [90]], depth, axis=1)
    weights = [constant(rows, "int8", scale=scale) for scale in scales]
    weights += [constant(rng.integers(-128, 128, (units, units)), "int8", scale=0.004)] * 4
    biases = [constant(bias + rng.integers(2**20, size=units), "int64", scale=1) for _ in scales]
    model = Model([x], [y])
    inputs = [x, *weights, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    model.add(LSTM, inputs, y, FusedActivationFunction=4)
    levels = np.array([[-32768, 32767], [32767, 21000]], np.int16).reshape(2, 1, 2, 1)
    found, expected = streams(Network(model, []), 2, examples=[levels.repeat(depth, 3)])
    assert len(np.unique(expected)) > 8
    np.testing.assert_array_equal(found, expected, strict=True)
