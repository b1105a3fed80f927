"""Files that are odd, broken or beyond us get a graph or a message."""

import contextlib
import tracemalloc

import numpy as np
import pytest

from systolica.importers import import_model
from systolica.importers.tflite import import_tflite
from systolica.ir.interpreter import interpret
from systolica_hdl.errors import SystolicaError
from tests.support.damage import tflite_models, with_odd_words
from tests.support.evaluate import primitives
from tests.support.tflite_writer import Model, Value, constant


def chain(*kinds, type="int8", shape=(1, 4)):
    scale = None if type == "float32" else 0.1
    model = Model([x := Value(shape, type, scale, name="x")])
    for kind in kinds:
        x = model.add(kind, [x], Value(shape, type, scale))
    model.outputs = [x]
    return model


def refusal(model):
    with pytest.raises(SystolicaError) as caught:
        primitives(import_tflite(model.to_bytes()))
    return str(caught.value)


def test_all_unsupported_operators_are_listed_at_once():
    message = refusal(chain("RFFT2D", "RELU", "UNIQUE", "RFFT2D", "MyOp", "SOFTMAX"))
    assert message.splitlines()[1:-1] == [
        "  RFFT2D: not supported (operators rfft2d_0, rfft2d_3)",
        "  UNIQUE: not supported (operator unique_2)",
        "  CUSTOM 'MyOp': not supported (operator custom_4)",
        "  SOFTMAX: its output must have a scale of 1/256 and a zero point of -128"
        " (operator softmax_5)",
    ]


def test_a_float_island_is_computed_by_the_chip():
    model = chain()
    real = model.add("DEQUANTIZE", model.inputs, Value((1, 4), "float32"))
    model.outputs = [model.add("QUANTIZE", [real], Value((1, 4), scale=0.2))]
    graph = primitives(import_tflite(model.to_bytes()))
    assert [node.layer for node in graph.nodes] == ["quantize_1"]
    assert interpret(graph, [-128, -3, 8, 127])[graph.results[0]].tolist() == [[-64, -2, 4, 64]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": (1, 5)}, "has shape (1, 5), but its inputs give (1, 4)"),
        ({"shape": (1 << 20, 1 << 20)}, "the limit is 268,435,456 elements"),
        ({"shape": (1,) * 9}, "9 axes"),
        ({"scale": 0.0}, "a scale of 0.0"),
        ({"scale": np.nan}, "a scale of nan"),
        ({"scale": 1e-30}, "too far apart"),
        ({"scale": None}, "no scale"),
        ({"scale": [1, 2, 3, 4]}, "a scale for each channel"),
        ({"zero": 300}, "zero point 300 is outside int8"),
        ({"type": "string"}, "its output is string"),
    ],
)
def test_bad_tensors(change, message):
    model = chain("RELU")
    vars(model.outputs[0]).update(change)
    assert message in refusal(model)


def test_operators_out_of_order():
    model = chain("RELU", "RELU")
    model.operators.reverse()
    assert "has no value yet" in refusal(model)


def test_joining_different_scales_is_refused_as_the_runtime_does():
    model = Model([Value((2,), scale=0.1), Value((2,), scale=0.2)], [Value((4,), scale=0.1)])
    model.add("CONCATENATION", model.inputs, model.outputs, Axis=0)
    assert "differ in scale" in refusal(model)


def test_constants_cannot_multiply_without_bound():
    model, x = chain("RELU"), constant(np.zeros(1024), "int8")
    for _ in range(18):
        x = model.add("CONCATENATION", [x, x], Value((2 * x.shape[0],)), Axis=0)
    assert "far larger than the file" in refusal(model)


@pytest.mark.parametrize("field", ["BuiltinCode", "DeprecatedBuiltinCode"])
def test_operator_code_in_either_field(field):
    assert import_tflite(chain("RELU").to_bytes([field])).layers == {"relu_0": "RELU"}


def test_bias_with_an_axis_that_it_lacks():
    model = Model([Value((1, 2), scale=1.0)], [Value((1, 2), scale=1.0)])
    weights = constant([[1, 0], [0, 1]], "int8", scale=[1, 2])
    bias = constant([10, 20], scale=[1, 2], axis=3)
    model.add("FULLY_CONNECTED", [*model.inputs, weights, bias], model.outputs)
    graph = primitives(import_tflite(model.to_bytes()))
    assert interpret(graph, [3, 4])[graph.outputs[0].tensor].tolist() == [[13, 48]]


def test_ports_get_distinct_printable_names():
    model = chain("RELU", "RELU", "RELU")
    model.inputs[0].name = "in\x1b\nput"
    model.outputs = [op.outputs[0] for op in model.operators]
    graph = import_tflite(model.to_bytes())
    names = [port.name for port in graph.inputs + graph.outputs]
    assert names == ["input", "output", "output_1", "output_2"]


def test_the_contents_give_the_format_and_messages_name_the_file(tmp_path):
    content = chain("RELU").to_bytes()
    (tmp_path / "model.bin").write_bytes(content)
    assert len(import_model(tmp_path / "model.bin").nodes) == 1
    for bad, message in [
        (b"", "not a TFLite"),
        (b"<html>" * 9, "not a"),
        (content[:99], "damaged"),
    ]:
        (tmp_path / "bad.tflite").write_bytes(bad)
        with pytest.raises(SystolicaError, match=f"bad.tflite: .*{message}"):
            import_model(tmp_path / "bad.tflite")
    for path in (tmp_path, tmp_path / "absent.tflite"):
        with pytest.raises(SystolicaError, match="cannot read"):
            import_model(path)


@pytest.mark.filterwarnings("error")
def test_mutated_files_give_a_sound_graph_or_a_message():
    rng = np.random.default_rng(0)
    files, graphs = 30 * tflite_models(), []
    tracemalloc.start()
    try:
        for content in files:
            with contextlib.suppress(SystolicaError):
                graphs.append(primitives(import_tflite(with_odd_words(content, rng))))
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert 0.1 < len(graphs) / len(files) < 0.9
    for graph in graphs:
        if all(np.prod(port.tensor.shape) < 10_000 for port in graph.inputs):
            interpret(graph, *(np.zeros(port.tensor.shape) for port in graph.inputs))
