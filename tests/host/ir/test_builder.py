import numpy as np
import pytest

from systolica.ir import INT8, Builder, IOTensor, Quantization, Rewriter, Tensor, Unsupported
from systolica.ir.errors import Refusal
from systolica.ir.interpreter import interpret_outputs
from systolica.ir.verifier import verify
from systolica.ops.matmul import MatMul
from systolica.ops.movement import Concat, Repeat, Slice, Transpose
from tests.support.graphs import constant, graph_of, node, tensor

VALUES = np.arange(6, dtype=INT8).reshape(2, 3)
HALVES = Quantization(INT8, 0.5)


def test_types_are_inferred_and_nodes_belong_to_their_layer():
    builder, x = Builder(), Tensor("x", (2, 3), INT8, quantization=HALVES)
    builder.begin("flip", "TRANSPOSE")
    y = builder.add(Transpose((1, 0)), x)
    assert y.type == ((3, 2), INT8, HALVES)
    graph = builder.graph([IOTensor.of(x)], [IOTensor.of(y)])
    verify(graph)
    assert graph.layers == {"flip": "TRANSPOSE"}


def test_constants_fold_until_they_meet_an_input():
    builder = Builder()
    flipped = builder.add(Transpose((1, 0)), constant(VALUES))
    part = builder.add(Slice({0: range(1, 3)}), flipped)
    assert (part.stored.tolist(), part.stored.dtype, builder.nodes) == ([[1, 4], [2, 5]], INT8, [])
    assert not builder.add(Concat(0), part, tensor((1, 2))).is_constant
    assert [each.inputs[0] for each in builder.nodes] == [part]


@pytest.mark.parametrize(
    ("size", "count", "folds"), [(2, 1 << 15, True), (2, (1 << 15) + 1, False), (1 << 17, 1, True)]
)
def test_folding_makes_no_large_constant_from_a_small_one(size, count, folds):
    y = Builder().add(Repeat({0: count}), constant(np.ones(size, INT8)))
    assert y.is_constant == folds


def test_quantized_arithmetic_waits_for_its_runtimes_rounding():
    builder, quantized = Builder(), Tensor.constant("q", VALUES, HALVES)
    flipped = builder.add(Transpose((1, 0)), quantized)
    np.testing.assert_array_equal(flipped.values, VALUES.T / 2)
    assert not builder.add(MatMul(quantization=HALVES), quantized, flipped).is_constant
    floats = builder.add(MatMul(), constant(quantized.values), constant(flipped.values))
    assert floats.stored.tolist() == [[1.25, 3.5], [3.5, 12.5]]


def test_what_is_refused_adds_no_node():
    builder = Builder()
    with pytest.raises(Unsupported, match="no permutation of 2 axes"):
        builder.add(Transpose((0, 0)), tensor((2, 3)))
    with pytest.raises(Unsupported, match=r"shape \(0, 3\) is empty"):
        builder.add(Slice({0: range(0)}), tensor((2, 3)))
    assert builder.nodes == []


def two_transposes():
    first = node(Transpose((1, 0)), tensor((2, 3)), layer="a")
    return graph_of(first, node(Transpose((1, 0)), first.output, layer="b"))


def test_a_rewriter_copies():
    copy = Rewriter(old := two_transposes()).run()
    verify(copy)
    assert [each.layer for each in copy.nodes] == ["a", "b"]
    assert set(copy.nodes).isdisjoint(old.nodes)
    np.testing.assert_array_equal(*interpret_outputs(copy, VALUES), VALUES)


def test_a_rewriter_lists_all_that_it_refuses():
    class Refusing(Rewriter):
        def rewrite(self, node):
            raise Unsupported("it is unwelcome")

    problems = Refusing(two_transposes()).run().problems
    assert "Transpose: it is unwelcome (operators a, b)" in str(Refusal(problems))
