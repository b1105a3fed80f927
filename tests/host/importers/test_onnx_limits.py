"""Small ONNX files that ask for other files, or for unbounded time or memory."""

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import systolica
from systolica import SystolicaError
from tests.support.onnx_networks import Network

HUGE, ONE = 1 << 40, np.float32([1])
VERSIONS = [helper.make_opsetid("", 22), helper.make_opsetid("local", 1)]


@pytest.fixture(params=["import", "quantize"])
def refused(request, tmp_path):
    def check(model, words):
        (path := tmp_path / "model" / "m.onnx").parent.mkdir(exist_ok=True)
        path.write_bytes(model.SerializeToString())
        with pytest.raises(SystolicaError, match=words):
            if request.param == "import":
                systolica.compile(path, "v5e-mini")
            else:
                systolica.quantize(path, np.ones((1, 1), np.float32), tmp_path / "q.onnx")

    return check


def adding(make, opset=22):
    net = Network([1, 1], opset=opset)
    return net.model(net.add("Add", "x", make(net)))


def calling(bodies, **attributes):
    """A model that calls `f0`. The functions `f0`, `f1` and so on go from `a` to `b`."""
    model = adding(lambda net: net.add("f0", "x", domain="local", **attributes))
    model.opset_import.append(VERSIONS[1])
    for number, body in enumerate(bodies):
        function = helper.make_function("local", f"f{number}", ["a"], ["b"], body, VERSIONS)
        model.functions.append(function)
    return model


def call(number, source="a", result="b"):
    return helper.make_node(f"f{number}", [source], [result], domain="local")


def constant(tensor):
    return helper.make_node("Constant", [], ["b"], value=tensor)


def branch(nodes=(), initializers=()):
    end = helper.make_tensor_value_info("b", TensorProto.FLOAT, [1])
    return helper.make_graph(nodes, "branch", [], [end], initializers)


def choosing(graph):
    return adding(lambda net: net.add("If", np.True_, then_branch=graph, else_branch=graph))


def with_a_default(tensor):
    model = calling([[helper.make_node("Neg", ["a"], ["b"])]])
    model.functions[0].attribute_proto.append(helper.make_attribute("weights", tensor))
    return model


PLACES = {
    "attribute": lambda t: adding(lambda net: net.add("Constant", value=t)),
    "list": lambda t: adding(lambda net: net.add("Other", values=[t])),
    "subgraph's initializer": lambda t: choosing(branch(initializers=[t])),
    "subgraph's attribute": lambda t: choosing(branch([constant(t)])),
    "function": lambda t: calling([[constant(t)]]),
    "function's default": with_a_default,
}


@pytest.mark.parametrize("place", PLACES)
def test_no_tensor_comes_from_outside_the_folder(place, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where onnxruntime would look
    (tmp_path / "data").write_bytes(ONE.tobytes())
    tensor = TensorProto(name="b", data_type=TensorProto.FLOAT, dims=[1])
    tensor.data_location = TensorProto.EXTERNAL
    entry = tensor.external_data.add(key="location", value="data")
    refused(PLACES[place](tensor), "'data' is missing")
    entry.value = "../data"
    refused(PLACES[place](tensor), "outside the model's folder")


def test_sparse_tensors(refused):
    parts = numpy_helper.from_array(ONE, "b"), numpy_helper.from_array(np.int64([0]))
    sparse, model = helper.make_sparse_tensor(*parts, [HUGE]), adding(lambda net: "b")
    model.graph.sparse_initializer.append(sparse)
    refused(model, "sparse tensor")
    refused(adding(lambda net: net.add("Constant", sparse_value=sparse)), "sparse tensor")


def outer_sum(net):
    return net.add("Add", *(np.ones(shape, np.float32) for shape in ((1 << 13, 1), 1 << 13)))


GROWING = {
    "ConstantOfShape": lambda net: net.add("ConstantOfShape", [HUGE]),
    "an empty one": lambda net: net.add("Trilu", net.add("ConstantOfShape", [0, HUGE, HUGE])),
    "Range": lambda net: net.add("Range", 0.0, float(HUGE), 1.0),
    "Range that overflows": lambda net: net.add("Range", *np.int32([-(2**31), 2**31 - 1, 1])),
    "Expand": lambda net: net.add("Expand", ONE, [HUGE]),
    "Tile": lambda net: net.add("Tile", ONE, [HUGE]),
    "Pad": lambda net: net.add("Pad", ONE, [0, HUGE]),
    "Pad of many axes": lambda net: net.add("Pad", ONE.reshape([1] * 33), [1] * 66),
    "broadcast": outer_sum,
}


@pytest.mark.parametrize("case", GROWING)
def test_one_huge_constant(case, refused):
    refused(adding(GROWING[case]), "more than 16,777,216 elements")


def test_a_huge_broadcast_in_an_old_operator_set(refused):
    refused(adding(outer_sum, opset=6), "more than 16,777,216 elements")


def doubling(net):
    x = np.int8([1])
    for _ in range(40):
        x = net.add("Concat", x, net.add("Identity", x), axis=0)
    return x


def long_product(net):
    square = net.add("Expand", np.int64([1]), [2048, 2048])
    return net.add("MatMul", square, square)


def many_indices(net):
    return net.add("GatherND", ONE, net.add("Expand", np.int64([0]), [1 << 22, 1]))


@pytest.mark.parametrize("make", [doubling, long_product, many_indices])
def test_too_much_work_on_constants(make, refused):
    refused(adding(make), "more than 134,217,728 elements")


def test_a_huge_activation(refused):
    refused(adding(lambda net: net.add("Expand", "x", [1, HUGE])), "the limits are 16 axes")


def test_functions_that_never_end_or_multiply(refused):
    leaf = [helper.make_node("Neg", ["a"], ["b"])]
    refused(calling([[call(1)], [call(0)]]), "calls itself")
    refused(calling([*([call(n + 1)] for n in range(70)), leaf]), "more than 64 deep")
    twice = [[call(n + 1, "a", "c"), call(n + 1, "c", "b")] for n in range(40)]
    refused(calling([*twice, leaf]), "more than 65,536 operators")
    large = numpy_helper.from_array(np.zeros(1 << 18, np.float32))
    refused(calling([*twice[:10], [constant(large)]]), "more than 256 MiB")
    copies = [helper.make_node("Constant", [], [f"c{n}"]) for n in range(300)]
    for node in copies:
        node.attribute.add(name="value", ref_attr_name="weights", type=AttributeProto.TENSOR)
    refused(calling([copies + leaf], weights=large), "more than 256 MiB")
    refused(calling([leaf], body=branch()), "takes a subgraph")


def test_a_loop_is_never_run(refused):
    refused(adding(lambda net: net.add("Loop", np.int64(HUGE), "", body=branch())), "Loop")
