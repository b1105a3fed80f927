"""Functions of an 8-bit tensor become one op, or a part of the product before them."""

import numpy as np
import pytest

from systolica.ir import VectorOp
from systolica.ops.movement import Reshape
from systolica_hdl.config import Config
from systolica_hdl.isa import Activate, Space
from tests.support import graphs
from tests.support.graphs import constant, conv, graph_of, node, tensor
from tests.support.programs import assert_compiles_exactly, random_values

TABLE = random_values(np.random.default_rng(0), 256, "int8")


def gated(x):
    """Like x · sigmoid(x), with a number as a third operand."""
    gate = graphs.program(VectorOp.lookup(x, TABLE), layer="gate")
    product = VectorOp(gate.output, bias=128, multiplier=x, shift=8)
    total = VectorOp(product, offset=constant(np.int8([100])))  # it wraps in its type
    return gate, graphs.program(total, "uint8", layer="product")


def working_layers(program):
    return {program.layers[index].name for index in program.instruction_layers}


def activates(program):
    """The numbers of those that compute, and of those that fill the table."""
    ops = [op for _, op, _ in program.issued() if isinstance(op, Activate)]
    fills = sum(op.result.space == Space.TABLE for op in ops)
    return len(ops) - fills, fills


def test_a_function_over_several_nodes_is_one_lookup():
    gate, product = gated(tensor((30, 70)))
    flat = node(Reshape((2100,)), product.output)
    last = graphs.program(VectorOp(flat.output, multiplier=-3), "int16", layer="last")
    program = assert_compiles_exactly(graph_of(gate, product, flat, last), Config())
    assert activates(program) == (1, 1)


def test_a_few_elements_are_not_worth_a_table():
    graph = graph_of(graphs.program(VectorOp(VectorOp(tensor((9,)), multiplier=3), shift=2)))
    assert activates(assert_compiles_exactly(graph, Config())) == (2, 0)


def test_a_product_looks_up_its_own_results(config):
    first = conv(np.random.default_rng(0), tensor((1, 9, 7, 5)), 11)
    program = assert_compiles_exactly(graph_of(first, *gated(first.output)), config)
    assert working_layers(program) == {"conv"}


@pytest.mark.parametrize(
    ("terms", "dtype"),
    [({"low": 3}, "int8"), ({"offset": 128}, "uint8"), ({"offset": -200, "low": -128}, "int8")],
)
def test_a_clamp_or_an_offset_needs_no_table(terms, dtype):
    first = conv(np.random.default_rng(0), tensor((1, 9, 7, 5)), 11)
    graph = graph_of(first, graphs.program(VectorOp(first.output, **terms), dtype))
    program = assert_compiles_exactly(graph, Config())
    assert working_layers(program) == {"conv"}
    assert activates(program)[1] == 0


def test_results_that_others_read_are_kept():
    first = conv(np.random.default_rng(0), tensor((1, 9, 7, 5)), 11)
    gate, product = gated(first.output)
    outputs = [first.output, gate.output, product.output]
    assert_compiles_exactly(graph_of(first, gate, product, outputs=outputs), Config())
