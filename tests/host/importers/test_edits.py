"""Inputs held at a value, models ended early, and refusals that say everything at once."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import systolica
from systolica import SystolicaError
from tests.support.onnx_networks import Network
from tests.support.tflite_writer import Model, Value, constant

X = np.int8([[-100, -3, 4, 90]])


def golden(model, inputs, config="v5e-mini", **options):
    return systolica.run(model, inputs, config, backend="golden", **options).outputs


@pytest.fixture
def detector(tmp_path):
    """A product, a sum with a second input, and a custom decoder."""

    def value(name):
        return Value((1, 4), scale=1.0, name=name)

    model = Model([value("x"), value("offset")])
    weights = constant(np.eye(4)[::-1], "int8", scale=1.0)
    flipped = model.add("FULLY_CONNECTED", [model.inputs[0], weights], value("flipped"))
    boxes = model.add("ADD", [flipped, model.inputs[1]], value("raw boxes"))
    model.outputs = [model.add("RELU", [model.add("Decoder", [boxes], value(""))], value("y"))]
    (path := tmp_path / "a detector.tflite").write_bytes(model.to_bytes())
    return path


def test_a_tflite_model_is_cut_and_an_input_is_held(detector):
    found = golden(detector, X, constants={"offset": 7}, output_tensors=["raw boxes", "flipped"])
    assert {name: y.tolist() for name, y in found.items()} == {
        "raw boxes": [[97, 11, 4, -93]],
        "flipped": [[90, 4, -3, -100]],
    }


def test_the_refusal_gives_a_command_that_works(detector, command):
    message = command("estimate", detector, "--constant", "offset=[1,2,3,4]", status=1)
    assert "CUSTOM 'Decoder': not supported" in message
    program, *arguments = shlex.split(message.splitlines()[-1])
    assert program == "systolica" and "raw boxes" in arguments
    command(*arguments)
    assert golden(Path("a detector.tpu"), X, None)["raw boxes"].tolist() == [[91, 6, 0, -96]]


def test_a_constant_from_a_file(detector, command):
    np.save("x.npy", X)
    np.save("offset.npy", np.arange(4))
    options = "--constant", "offset=offset.npy", "--output-tensor", "raw boxes"
    command("run", detector, *options, "--input", "x.npy", "-o", "y.npy", "--backend", "golden")
    assert np.load("y.npy").tolist() == [[90, 5, -1, -97]]
    assert "offset.npy" in command("compile", detector, *options, "-o", "offset.npy", status=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--constant", "ofset=1"], "did you mean 'offset'"),
        (["--constant", "offset=300"], "does not fit the input's type, int8"),
        (["--constant", "offset=0.5"], "does not fit the input's type, int8"),
        (["--constant", "offset=[1,2]"], "has shape (2,), and the input has (1, 4)"),
        (["--constant", "offset=[[1],[2,3]]"], "rows of different lengths"),
        (["--constant", "offset=one"], "takes a number"),
        (["--constant", "offset"], "takes NAME=VALUE"),
        (["--constant", "offset=1", "--constant", "x=1"], "leave one as an input"),
        (["--output-tensor", "fliped"], "did you mean 'flipped'"),
    ],
)
def test_mistakes_are_named(options, words, detector, command):
    assert words in command("estimate", detector, *options, status=1)


def test_a_program_cannot_be_edited(detector):
    program = systolica.compile(detector, output_tensors="flipped")
    with pytest.raises(SystolicaError, match="give the model itself"):
        systolica.compile(program, constants={"offset": 1})


def onnx_model(tail="Det"):
    """`size` decides a shape, so the model runs only when it is held."""
    net = Network([1, 4])
    product = net.add("MatMul", "x", np.eye(4, dtype="f")[::-1].copy())
    square = net.add("Reshape", product, net.add("Concat", "size", "size", axis=0))
    model = net.model(net.add(tail, square))
    size = onnx.helper.make_tensor_value_info("size", onnx.TensorProto.INT64, [1])
    model.graph.input.append(size)
    return model, square


def test_an_onnx_model_is_cut_where_the_refusal_says(saved):
    model, square = onnx_model()
    path, x = saved(model), X.astype("f")
    with pytest.raises(SystolicaError, match=r"Reshape: .* not a constant") as refusal:
        golden(path, x)
    assert "--constant size=" in str(refusal.value)
    with pytest.raises(SystolicaError, match=f"--constant size=2 --output-tensor {square}"):
        golden(path, x, constants={"size": 2})
    found = golden(path, x, constants={"size": 2}, output_tensors=[square])[square]
    assert found.reshape(2, 2).tolist() == [[90, 4], [-3, -100]]


def test_a_refusal_lists_operators_sizes_and_what_the_chip_lacks_at_once(saved):
    net = Network([1, "rows", "columns"])
    model = net.model(net.add("Det", net.add("Exp", "x")), net.add("NonZero", "x"))
    with pytest.raises(SystolicaError) as refusal:
        systolica.compile(saved(model), "edge-64")
    for words in (
        "Det: not supported",
        "NonZero: not supported",
        "--size rows=16 --size columns=16",
        "Exp: it computes in floats",
        "--config v5e-mini",
    ):
        assert words in str(refusal.value)
