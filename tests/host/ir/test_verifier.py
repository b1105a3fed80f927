"""Each rule of the verifier, on a graph that breaks it alone."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import SystolicaError, ir
from systolica.compiler import pipeline
from systolica.ir import INT8, INT32, IOTensor, Node, Quantization, Requantization, State
from systolica.ir.verifier import verify
from systolica.ops.matmul import ArrayMatMul
from systolica.ops.movement import Slice, Transpose
from tests.support.graphs import constant, graph_of, node, tensor

X = tensor((2, 3), name="x")
FIRST = node(Transpose((1, 0)), X, layer="first")
SECOND = node(Transpose((1, 0)), FIRST.output, layer="second")
VALID = graph_of(FIRST, SECOND)


def refused(graph, message):
    with pytest.raises(SystolicaError, match=message):
        verify(graph)


def test_a_tensor_is_read_after_it_is_written():
    verify(VALID)
    refused(replace(VALID, nodes=(SECOND, FIRST)), r"layer second .* reads first\.0, which has no")
    refused(replace(VALID, inputs=()), "layer first has an invalid Transpose: it reads x")


def test_a_tensor_is_written_once():
    refused(replace(VALID, nodes=(FIRST, FIRST, SECOND)), "writes a tensor that has a value")
    over_the_input = replace(SECOND, outputs=(X,))
    refused(replace(VALID, nodes=(FIRST, over_the_input)), "writes a tensor that has a value")


def test_a_constant_has_its_shape():
    wrong = tensor((2, 3), name="c", data=np.zeros(6, INT8))
    refused(graph_of(replace(FIRST, inputs=(wrong,))), "the constant c does not have its shape")


@pytest.mark.parametrize(
    "change", [{"shape": (2, 3)}, {"dtype": INT32}, {"quantization": Quantization(INT8, 0.5)}]
)
def test_an_output_has_the_type_that_its_inputs_give(change):
    wrong = replace(FIRST, outputs=(replace(FIRST.output, **change),))
    refused(graph_of(wrong), "layer first has an invalid Transpose: its outputs are")


def test_no_output_is_empty():
    empty = Node(Slice({0: range(0)}), (X,), (tensor((0, 3)),), "cut")
    refused(graph_of(empty), "invalid Slice: it is empty")


def test_every_result_is_computed_or_constant():
    verify(replace(VALID, outputs=(IOTensor.of(constant(np.int8([1]))), IOTensor.of(X))))
    stray = tensor((2, 3), name="stray")
    refused(replace(VALID, outputs=(IOTensor.of(stray),)), "nothing computes stray")
    refused(replace(VALID, inputs=(), states=(State(X, stray, 0),)), "nothing computes stray")


def test_a_state_keeps_its_type():
    verify(replace(VALID, inputs=(), states=(State(X, SECOND.output, 0),)))
    for after in FIRST.output, constant(np.zeros((2, 3), INT32)):
        refused(replace(VALID, inputs=(), states=(State(X, after, 0),)), "differ in shape or type")


def test_operations_are_limited(monkeypatch):
    monkeypatch.setattr(ir.graph, "MAX_OPERATIONS", 1)
    refused(VALID, "2 operations by layer second, and the limit is 1")


@pytest.mark.parametrize(
    ("op", "a", "b", "message"),
    [
        (ArrayMatMul(), "int8", "float32", "it multiplies int8 by float32"),
        (ArrayMatMul(), "int32", "int8", "inputs must be int8, uint8, int16 or uint16, not int32"),
        (ArrayMatMul(), "float32", "float32", "its operands are float32, but"),
        (ArrayMatMul.of_floats(), "int8", "int8", "its operands are int8, but"),
        (ArrayMatMul(requantization=Requantization.of_floats()), "int8", "int8", "its operands"),
    ],
)
def test_a_product_of_mismatched_types_is_refused_by_name(op, a, b, message):
    inputs = tensor((2, 3), a), constant(np.ones((3, 4), b))
    graph = graph_of(Node(op, inputs, (tensor((2, 4), op.element),), "dense"))
    with pytest.raises(SystolicaError, match=f"layer dense has an invalid ArrayMatMul: {message}"):
        systolica.compile(graph, "v5e-mini")


@pytest.mark.parametrize("passes", ["OPERATOR_PASSES", "PRIMITIVE_PASSES"])
def test_the_compiler_verifies_what_a_pass_makes(passes, monkeypatch):
    def reverse(graph):
        return replace(graph, nodes=graph.nodes[::-1])

    monkeypatch.setattr(pipeline, passes, (reverse, reverse))
    with pytest.raises(SystolicaError, match="has no value yet"):
        systolica.compile(VALID)
