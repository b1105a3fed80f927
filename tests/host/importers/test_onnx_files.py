"""ONNX files that are unusual, unsupported or broken."""

import sys

import numpy as np
import onnx
import pytest

import systolica
from systolica import SystolicaError
from systolica.importers import import_model
from tests.support.evaluate import evaluate_outputs, primitives
from tests.support.onnx_networks import Network


def small_model(shape=("batch", 4)):
    net = Network(shape)
    weights = net.add("DequantizeLinear", np.arange(12, dtype=np.int8).reshape(4, 3), 0.5)
    return net.model(net.rounded(net.add("MatMul", net.rounded("x", 1.0), weights), 0.5))


def refusal(model, path):
    path.write_bytes(model.SerializeToString())
    with pytest.raises(SystolicaError) as error:
        systolica.compile(path)
    return str(error.value)


def assert_is_small_model(path, batch=1):
    (y,) = evaluate_outputs(primitives(import_model(path), batch), np.ones((batch, 4), np.float32))
    assert y.tolist() == [[9, 11, 13]] * batch


@pytest.mark.parametrize("first", ["batch", 1, None, -1])
def test_the_leading_axis_becomes_the_batch(first, tmp_path):
    onnx.save(small_model([first, 4]), tmp_path / "m")
    assert_is_small_model(tmp_path / "m", batch=5)


def test_another_symbolic_axis_needs_its_size(tmp_path):
    message = refusal(small_model([1, "n"]), tmp_path / "m")
    assert "the size 'n' of the input 'x' is symbolic\n" in message
    assert "Give it, as in --size n=16" in message


def test_operators_out_of_order_and_unused_ones(tmp_path):
    model = small_model()
    model.graph.node.append(onnx.helper.make_node("Det", ["x"], ["unused"]))
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "m")
    assert_is_small_model(tmp_path / "m")


def test_external_data_is_read_from_the_models_folder_alone(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path, data = folder / "m.onnx", folder / "m.data"
    onnx.save(small_model(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    assert_is_small_model(path)

    model = onnx.load(path, load_external_data=False)
    (outside := tmp_path / "m.data").write_bytes(data.read_bytes())
    data.write_bytes(data.read_bytes()[:-1])
    assert "'m.data' is too short" in refusal(model, path)
    data.unlink()
    assert "'m.data' is missing" in refusal(model, path)
    data.symlink_to(outside)
    for location in ("m.data", "../m.data", str(outside)):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        assert "outside the model's folder" in refusal(model, path)


def test_all_unsupported_operators_are_listed(tmp_path):
    net = Network([1, 2, 4, 4])
    x = net.rounded("x")
    y = net.add("Det", net.add("RandomNormalLike", net.add("RandomNormalLike", x)))
    message = refusal(net.model(y, net.add("Conv", x, x, name="square", group=2)), tmp_path / "m")
    assert "not supported (operators RandomNormalLike_2, RandomNormalLike_3)" in message
    assert "Det: not supported" in message
    assert "in 2 groups do not fit (1, 2, 4, 4) (operator square)" in message
    assert "systolica quantize" not in message


@pytest.mark.parametrize("quantizer", [None, "QuantizeLinear", "DynamicQuantizeLinear"])
def test_a_model_that_computes_in_float_is_sent_to_the_quantizer(quantizer, tmp_path):
    net = Network([1, 4])
    x = net.rounded("x") if quantizer == "QuantizeLinear" else "x"
    x = net.add(quantizer, x, outputs=3)[0] if quantizer == "DynamicQuantizeLinear" else x
    model = net.model(net.add("MatMul", x, net.normal(4, 3)))
    assert "systolica quantize" in refusal(model, tmp_path / "m")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    model = small_model()
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install '.[onnx]'" in refusal(model, tmp_path / "m")
