"""Functions, branches, empty tensors, constants and declared types, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import systolica
from systolica import SystolicaError
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import declare, run_onnxruntime

X = np.random.default_rng(0).normal(size=(1, 3, 4)).astype(np.float32)
node = helper.make_node


def built(make, opset=22, x=X):
    """With no types but the input's, as a file without `value_info` has."""
    net = Network(x.shape, opset=opset, dtype=x.dtype)
    outputs = make(net)
    model = net.model(*[outputs] if isinstance(outputs, str) else outputs)
    for y in model.graph.output:
        y.ClearField("type")
    return model


def assert_agrees(model, saved, feeds=None, config="v5e-mini", near=1e-5):
    feeds = feeds or {"x": X}
    found = systolica.run(saved(model), feeds, config, backend="golden").outputs
    for name, expected in run_onnxruntime(model, feeds).items():
        assert found[name].dtype == expected.dtype
        assert found[name].shape in (expected.shape, (1, *expected.shape))
        np.testing.assert_allclose(found[name].reshape(expected.shape), expected, near, near)


def graph(*nodes, inputs=(), outputs=None):
    ends = inputs, outputs or nodes[-1].output
    return helper.make_graph(
        nodes, "subgraph", *([*map(helper.make_empty_tensor_value_info, each)] for each in ends)
    )


def has_size(net, axis, size):
    return net.add("Equal", net.add("Gather", net.add("Shape", "x"), axis), size)


def nested_branches(net):
    """The inner branch reads a tensor that no operator of the main graph does."""
    outer, only_inside = has_size(net, 1, 3), net.add("Exp", "x")
    inner = node(
        "If",
        [has_size(net, 2, 5)],
        ["inner"],
        then_branch=graph(node("Neg", ["x"], ["negated"])),
        else_branch=graph(node("Add", [only_inside, "x"], ["sum"])),
    )
    unsupported = net.add("Det", net.add("MatMul", "x", net.normal(4, 3)))
    unused = graph(node("Mul", [unsupported, "x"], ["scaled"]))
    return net.add("Relu", net.add("If", outer, then_branch=graph(inner), else_branch=unused))


def scan(net):
    body = graph(
        node("Add", ["total", "row"], ["next"]),
        node("Mul", ["next", "row"], ["product"]),
        inputs=["total", "row"],
        outputs=["next", "product"],
    )
    order = {"scan_input_axes": [-1], "scan_input_directions": [1], "scan_output_axes": [1]}
    return net.add("Scan", net.normal(1, 3), "x", body=body, num_scan_inputs=1, outputs=2, **order)


def empty_parts(net):
    whole, nothing = net.add("Split", "x", [4, 0], axis=2, outputs=2)
    sliced = net.add("Mul", net.add("Slice", "x", [9], [99], [2]), net.add("Neg", nothing))
    joined = net.add("Concat", net.add("Exp", sliced), whole, axis=2)
    return net.add("Add", joined, net.add("ReduceSum", sliced, [2]))


def empty_product(net):
    keys = net.add("Slice", net.add("Transpose", "x", perm=[0, 2, 1]), [0], [0], [2])
    scores = net.add("Softmax", net.add("MatMul", "x", keys))
    return net.add("Add", "x", net.add("MatMul", scores, np.zeros((0, 4), np.float32)))


def casts_like(net):
    """The chip holds booleans and bytes alike, and int32 and int64."""
    positive = net.add("Greater", "x", 0.0)
    byte = net.add("Cast", positive, to=TensorProto.UINT8)
    large = net.add("Abs", net.add("Mul", "x", 9.0))
    index = net.add("ArgMax", "x", axis=2)
    short = net.add("Cast", index, to=TensorProto.INT32)
    return [net.add("CastLike", large, like) for like in (positive, byte, index, short)]


def constant_outputs(net):
    _, mask = net.add("Dropout", "x", outputs=2)
    rank = net.add("Size", net.add("Shape", "x"))
    return net.add("Neg", "x"), mask, rank, net.add("ArgMin", net.normal(1, 5), axis=1)


def plus(kind, *inputs, **attributes):
    return lambda net: net.add("Add", "x", net.add(kind, *inputs, **attributes))


def positions(net):
    found = net.add("NonZero", np.int64([0, 2**40, 0, 3]))
    return net.add("Gather", "x", found, axis=2)


CASES = {
    "nested branches": (nested_branches, 16),
    "Scan": (scan, 16),
    "empty parts": (empty_parts, 18),
    "an empty product": (empty_product, 18),
    "CastLike": (casts_like, 19),
    "constant outputs": (constant_outputs, 22),
    "a standard function": (lambda net: net.add("RMSNormalization", "x", net.normal(4)), 23),
    "an old ReduceL2": (lambda net: net.add("ReduceL2", "x", axes=[1], keepdims=0), 11),
    "Det of constants": (plus("Det", np.eye(2, dtype="f") * 3), 22),
    "NonZero of constants": (positions, 22),
    "a window": (plus("HannWindow", np.int64(4)), 17),
    "a constant cut by Pad": (plus("Pad", np.arange(5, dtype="f"), [-2, 1]), 22),
}


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_onnxruntime(case, saved):
    assert_agrees(built(*CASES[case]), saved)


def test_a_large_constant_is_folded_for_a_chip_without_floats(saved):
    def make(net):
        table = net.add("Softmax", net.add("Expand", net.normal(4), [1 << 15, 4]))
        spread = net.add("Resize", net.add("Slice", table, [0], [3]), "", np.float32([1 << 13, 1]))
        offsets = net.add("Slice", spread, [0], [3], [0])
        return net.rounded(net.add("Add", net.rounded("x"), offsets))

    assert_agrees(built(make), saved, config="edge-64", near=0.051)


@pytest.mark.parametrize("past", [0, 2])
def test_a_cache_may_be_empty(past, saved):
    model = built(lambda net: net.add("Concat", net.add("Neg", "cache"), "x", axis=1))
    model.graph.input.insert(0, declare("cache", X))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "past"
    assert_agrees(model, saved, {"cache": X[:, :past], "x": X})
    program = systolica.compile(saved(model), "v5e-mini", sizes={"past": past})
    for inputs in [X[:, :past], X], *([[X]] if past == 0 else []):
        found = systolica.run(program, inputs, backend="golden").output
        np.testing.assert_array_equal(found, np.concatenate([-X[:, :past], X], axis=1))


def with_function(make, inputs, body, **more):
    model = built(make)
    versions = [*model.opset_import]
    model.functions.append(
        helper.make_function("local", "F", inputs, ["b"], body, versions, **more)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def test_a_function_has_attributes_defaults_and_optional_inputs(saved):
    leaky = node("LeakyRelu", ["a"], ["leaked"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)

    def make(net):
        first = net.add("F", "x", 0.25, domain="local", slope=0.5)
        return net.add("F", first, domain="local")

    body = [leaky, node("Clip", ["leaked", "", "most"], ["b"])]
    default = [helper.make_attribute("slope", 3.0)]
    model = with_function(make, ["a", "most"], body, attribute_protos=default)
    found = systolica.run(saved(model), X, "v5e-mini", backend="golden").output
    np.testing.assert_array_equal(found, np.where(X < 0, X * 0.5 * 3, np.minimum(X, 0.25)))


def refusal(model, saved):
    with pytest.raises(SystolicaError) as error:
        systolica.compile(saved(model), "v5e-mini")
    return str(error.value)


def test_a_model_may_have_only_a_custom_operator_set(saved):
    def calling(kind):
        body = [node("Neg", ["a"], ["b"])]
        return with_function(lambda net: net.add(kind, "x", domain="local"), ["a"], body)

    runs, unknown = calling("F"), calling("G")
    del runs.opset_import[0], unknown.opset_import[0]
    found = systolica.run(saved(runs), X, "v5e-mini", backend="golden").output
    np.testing.assert_array_equal(found, -X)
    message = refusal(unknown, saved)
    assert "local.G: not supported" in message and "damaged" not in message


@pytest.mark.parametrize("known", [True, False])
def test_unknown_operators_in_branches_are_listed(known, saved):
    def make(net):
        condition = np.True_ if known else net.add("Less", net.add("ReduceMax", "x"), 0.0)
        taken = graph(node("Det", ["x"], ["d"], name="first"), node("Odd", ["d"], ["o"]))
        other = graph(node("Other", ["x"], ["other"]))
        return net.add("Last", net.add("If", condition, then_branch=taken, else_branch=other))

    message = refusal(built(make), saved)
    for words in "Det: not supported (operator first)", "Odd: not", "Last: not":
        assert words in message
    assert ("Other: not supported" in message) == ("--constant" in message) == (not known)


def test_what_an_empty_tensor_lacks_is_refused(saved):
    def nothing(net):
        return net.add("Slice", "x", [0], [0], [2])

    assert "ArgMax: it has no result for an empty input" in refusal(
        built(lambda net: net.add("ArgMax", nothing(net), axis=2)), saved
    )
    assert "it is empty; name the others with --output-tensor" in refusal(built(nothing), saved)


def test_a_scan_that_would_expand_without_end_is_refused(saved, monkeypatch):
    monkeypatch.setattr("systolica.importers.onnx.walk._MAX_EXPANDED", 10)
    assert "expands to more than 10 operators" in refusal(built(scan), saved)
