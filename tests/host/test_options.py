"""The keywords of the public functions reach `Options`, and a run reads its model once."""

import inspect
from dataclasses import fields

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import systolica
from systolica.api.options import Options

OPERANDS = {"model", "inputs", "a", "b"}


@pytest.mark.parametrize("name", ["compile", "estimate", "matmul", "run", "Session"])
def test_every_keyword_is_an_option_with_the_same_default(name):
    parameters = inspect.signature(getattr(systolica, name)).parameters
    defaults = {key: each.default for key, each in parameters.items() if key not in OPERANDS}
    assert defaults.keys() <= {each.name for each in fields(Options)}
    assert Options.from_keywords(defaults) == Options()


@pytest.mark.parametrize("through", ["python", "command"])
def test_a_run_parses_its_model_once(through, saved, command, monkeypatch):
    """Even when the inputs decide both a symbolic size and the slice's batch."""
    x, y = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", "width"])] for n in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", x, y)
    path = saved(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]))
    values = np.arange(-5, 5, dtype=np.float32).reshape(2, 5)
    parses, parse = [], onnx.load_model_from_string
    monkeypatch.setattr(onnx, "load_model_from_string", lambda s: parses.append(s) or parse(s))
    if through == "python":
        result = systolica.run(path, values, "v5e-mini", slice="2x2", backend="golden")
        assert result.batch == 2
        found = result.output
    else:
        np.save("x.npy", values)
        flags = "-i x.npy -o y.npy --config v5e-mini --slice 2x2 --backend golden"
        assert "in batches of 2" in command("run", path, *flags.split())
        found = np.load("y.npy")
    np.testing.assert_array_equal(found, np.maximum(values, 0))
    assert len(parses) == 1
