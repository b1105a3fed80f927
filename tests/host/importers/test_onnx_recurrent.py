"""ONNX's RNN, GRU and LSTM against onnxruntime."""

import numpy as np
import pytest
from onnx import helper

import systolica
from systolica.compiler.graph.support import float_layers
from systolica.importers import import_model
from systolica.ir.interpreter import interpret_outputs
from systolica_hdl.errors import SystolicaError
from tests.support.evaluate import evaluate_outputs, primitives
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import pieces, quantized, run_onnxruntime
from tests.support.recurrent_networks import GATES, recurrent, speech_network

kinds = pytest.mark.parametrize("kind", GATES)


def outputs(graph, inputs, config=None):
    """On the golden model of `config`, or else from the primitives in numpy."""
    if not config:
        return evaluate_outputs(graph, *inputs)
    result = systolica.run(graph, [x[None] for x in inputs], config, backend="golden")
    pairs = zip(result.outputs.values(), graph.outputs, strict=True)
    return [y.reshape(port.tensor.shape) for y, port in pairs]


def feeds_for(graph, case):
    return [case.feeds[port.name] for port in graph.inputs]


def assert_within_a_step(graph, case, config=None):
    assert not float_layers(primitives(graph))
    found = outputs(graph, feeds_for(graph, case), config)
    for y, expected, step in zip(found, case.expected, case.steps, strict=True):
        np.testing.assert_allclose(y, expected, rtol=0, atol=1.01 * step, strict=True)


@kinds
@pytest.mark.parametrize("seed", range(8))
def test_floats(kind, seed, saved):
    case = recurrent(kind, seed)
    graph = import_model(saved(case.model))
    inputs = feeds_for(graph, case)
    meant = interpret_outputs(graph, *inputs)
    found = outputs(graph, inputs, "v5e-mini" if seed == 4 else None)
    for y, exact, expected in zip(found, meant, case.expected, strict=True):
        np.testing.assert_allclose(exact, expected, rtol=1e-4, atol=1e-5, strict=True)
        assert np.linalg.norm(y - expected) <= 0.02 * np.linalg.norm(expected)


@kinds
@pytest.mark.parametrize("seed", range(8))
def test_quantized(kind, seed, saved):
    case = recurrent(kind, seed, quantized=True)
    assert_within_a_step(import_model(saved(case.model)), case, "edge-256" if seed == 1 else None)


@kinds
def test_rounding_does_not_build_up_in_a_long_wide_layer(kind, saved):
    case = recurrent(kind, 0, quantized=True, sizes=(30, 1, 300, 70), plain=True)
    assert_within_a_step(import_model(saved(case.model)), case)


@pytest.mark.parametrize(("kind", "activations"), [("LSTM", "QUInt8"), ("GRU", "QInt8")])
def test_stacked_layers_as_the_quantizer_leaves_them(kind, activations, saved):
    net, y = speech_network(kind, 0)
    feeds = {"x": net.samples()}
    model = quantized(net.model(y), feeds, activations=activations)
    assert not float_layers(primitives(import_model(saved(model))))
    (piece,) = (each for each in pieces(model, feeds) if kind in each.kinds)
    (found,) = outputs(import_model(saved(piece.model)), piece.inputs)
    assert np.ptp(piece.expected.astype(int)) > 100
    assert np.abs(found.astype(int) - piece.expected).max() <= 1


def test_quantize_gives_a_model_for_a_chip_that_multiplies_only_bytes(saved, tmp_path):
    net = Network([3, 1, 6])
    weights = [net.normal(1, 28, depth, over=depth) for depth in (6, 7)]
    y = net.add("LSTM", "x", *weights, net.normal(1, 56, over=4), hidden_size=7)
    model, x = net.model(net.add("MatMul", y, net.normal(7, 4))), net.normal(8, 3, 1, 6)
    report = systolica.quantize(saved(model), x, path := tmp_path / "int8.onnx")
    assert report.outputs[0].signal_to_noise_db > 30
    (expected,) = run_onnxruntime(model, {"x": x[0]}).values()
    (found,) = outputs(import_model(path), [x[0]], "ulx3s")
    assert np.linalg.norm(found - expected) <= 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("in_fixed_point", [False, True])
@kinds
def test_steps_share_their_weights_and_the_inputs_product(kind, in_fixed_point, saved):
    def weights(steps):
        net = Network([steps, 1, 6])
        matrices = (net.normal(1, GATES[kind] * 5, depth) for depth in (6, 5))
        x = net.rounded("x") if in_fixed_point else "x"
        graph = primitives(import_model(saved(net.model(net.add(kind, x, *matrices)))))
        return [node.inputs[1] for node in graph.nodes if node.op.macs(*node.inputs)]

    few, many = weights(3), weights(7)
    assert len(set(few)) == len(set(many))
    assert sum(w.shape[0] == 6 for w in few) == sum(w.shape[0] == 6 for w in many) > 0


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm(per_channel, saved):
    net, terms = Network([5, 2, 7]), (2, 24) if per_channel else (2,)
    w, r = (net.rng.integers(-60, 60, (2, depth, 24), np.int8) for depth in (7, 6))
    scales = net.rng.uniform(0.005, 0.015, (2, *terms)).astype(np.float32)
    zero = np.zeros(terms, np.int8)
    inputs = "x", w, r, net.normal(2, 48), *[""] * 4, scales[0], zero, scales[1], zero
    options = {"domain": "com.microsoft", "hidden_size": 6, "direction": "bidirectional"}
    model = net.model(net.add("DynamicQuantizeLSTM", *inputs, **options))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    (expected,) = run_onnxruntime(model, {"x": (x := net.samples())}).values()
    (found,) = outputs(import_model(saved(model)), [x])
    assert np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("options", "lengths", "reason"),
    [
        ({"direction": "sideways"}, "", "direction 'sideways' is unknown"),
        ({"direction": "bidirectional"}, "", "W has shape"),
        ({"hidden_size": 4}, "", "hidden_size does not fit"),
        ({"clip": -1.0}, "", "clip is not positive"),
        ({"activations": ["Sigmoid"]}, "", "1 activations"),
        ({"activations": ["Sigmoid", "Swish"]}, "", "'Swish' is unknown"),
        ({"activations": ["Sigmoid", "Affine"]}, "", "lacks its alpha or beta"),
        ({}, np.array([4], np.int32), "not all from 0 to 3"),
        ({}, np.array([1, 1], np.int32), "do not fit a batch of 1"),
    ],
)
def test_what_does_not_fit_is_refused(options, lengths, reason, saved):
    net = Network([3, 1, 2])
    y = net.add("GRU", "x", net.normal(1, 15, 2), net.normal(1, 15, 5), "", lengths, **options)
    with pytest.raises(SystolicaError, match=reason):
        systolica.compile(saved(net.model(y)), "v5e-mini")
