"""What unrolled recurrent layers need: states, shared constants and aliases."""

import math
from dataclasses import replace

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.ir import (
    INT16,
    IOTensor,
    State,
    VectorOp,
    Window,
)
from systolica.ir.interpreter import interpret
from systolica.ops.matmul import ArrayMatMul
from systolica.ops.movement import (
    Concat,
    Slice,
)
from systolica_hdl.config import KIB, PRESETS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Function, ReadHostMemory, ReadWeights, Segment, decode
from systolica_sim.checker import check
from systolica_sim.golden import Golden
from tests.support import graphs
from tests.support.graphs import changed, constant, conv, graph_of, node, tensor
from tests.support.programs import assert_compiles_exactly, random_values


def sliced(x, axis, start, count):
    return node(Slice({axis: range(start, start + count)}), x, layer="slice")


def joined(parts, axis):
    return node(Concat(axis), *parts, layer="join")


def dense(rng, depth, units):
    """A random product with 16-bit results, and the constants that it takes."""
    pointwise = conv(rng, tensor((1, 1, 1, depth)), units)
    op, (_, weights, *bias) = pointwise.op, pointwise.inputs
    zeros = {"input_zero": op.input_zero, "weight_zero": op.weight_zero}
    product = ArrayMatMul(requantization=op.requantization, element=INT16, **zeros)
    return product, constant(weights.stored[:, 0, 0].T), *bias


def recurrent(steps, batch=1, features=12, units=20):
    """Two products and two tables at each step. The first hidden value is the second input."""
    rng = np.random.default_rng(0)
    x, h = tensor((batch, steps, features), name="x"), tensor((batch, 1, units), name="h")
    products = [dense(rng, n, units) for n in (features, units)]
    tables = random_values(rng, (2, 256), "int8")
    nodes, hidden = [], []
    for step in range(steps):
        nodes.append(now := sliced(x, 1, step, 1))
        for (op, *constants), source in zip(products, (now.output, h), strict=True):
            nodes.append(node(op, source, *constants))
        a, b = (product.output for product in nodes[-2:])
        gate = VectorOp(a, function=Function.LOOKUP, table=tables[0])
        result = VectorOp(b, bias=gate, function=Function.LOOKUP, table=tables[1])
        nodes.append(graphs.program(result, layer="cell"))
        hidden.append(h := nodes[-1].output)
    return graph_of(*nodes, joined(hidden, 1))


def constant_bytes_read(program):
    total = 0
    for op in (each.instruction for each in decode(program.image.code, program.config)):
        if isinstance(op, ReadHostMemory) and op.segment == Segment.CONSTANTS:
            total += op.size * math.prod(op.counts)
        elif isinstance(op, ReadWeights) and not op.from_buffer:
            total += op.runs * op.depth * program.config.weight_pitch(1)
    return total


def working_layers(program):
    return {program.layers[index].name for index in program.instruction_layers}


@pytest.mark.parametrize("batch", [1, 3])
def test_unrolled_steps_are_exact(config, batch):
    assert_compiles_exactly(recurrent(3, batch), config)


@pytest.mark.parametrize("batch", [1, 3])
def test_constants_are_read_once_however_many_the_steps(batch):
    short, long = (compile_graph(recurrent(n, batch), PRESETS["edge-256"]) for n in (2, 30))
    assert constant_bytes_read(long) == constant_bytes_read(short) == len(long.image.constants)


def test_shared_weights_that_do_not_fit_are_stored_once():
    config = Config(buffer_bytes=8 * KIB)
    program = assert_compiles_exactly(recurrent(4, features=96, units=96), config)
    assert len(program.image.constants) < 3 * 96 * 96


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_kernel_shared_by_images_of_two_sizes(config, dtype):
    rng = np.random.default_rng(0)
    first = conv(rng, tensor((1, 9, 9, 10)), 10, Window(size=(3, 3)))
    weights = constant(random_values(rng, first.inputs[1].shape, dtype))
    first = changed(first, first.inputs[0], weights, weight_zero=3)
    second = changed(first, first.output)
    assert_compiles_exactly(graph_of(first, second), config)


@pytest.mark.parametrize(("axis", "copies"), [(1, set()), (2, {"slice", "join"})])
def test_only_contiguous_parts_are_aliases(config, axis, copies):
    rng = np.random.default_rng(0)
    first = conv(rng, tensor((1, 4, 4, 3)), 5)
    part = sliced(first.output, axis, 1, 2)
    branches = [conv(rng, part.output, 6) for _ in range(2)]
    join = joined([branch.output for branch in branches], axis)
    graph = graph_of(first, part, *branches, join, conv(rng, join.output, 2))
    assert working_layers(assert_compiles_exactly(graph, config)) == {"conv", *copies}


def test_a_tensor_joined_twice_and_to_its_own_part(config):
    first = conv(np.random.default_rng(0), x := tensor((1, 4, 2, 3)), 3)
    part = sliced(first.output, 1, 1, 2)
    inner = joined([first.output, part.output, first.output, x], 1)
    outer = joined([part.output, inner.output, first.output], 1)
    assert_compiles_exactly(graph_of(first, part, inner, outer), config)


def with_states(graph, *states):
    old = {state.before for state in states}
    inputs = tuple(port for port in graph.inputs if port.tensor not in old)
    return replace(graph, inputs=inputs, states=states)


def test_states_carry_from_run_to_run(config):
    """`a` takes a new value and `b` the old one of `a`, though `a` is updated first."""
    x, a, b = (tensor((2, 9), "int16", name) for name in "xab")
    total = graphs.program(VectorOp(VectorOp(a, multiplier=3, offset=x), bias=b), "int16")
    plain, y = replace(graph_of(total), inputs=tuple(map(IOTensor.of, (x, a, b)))), total.output
    program = compile_graph(with_states(plain, State(a, y, 5), State(b, a, -7)), config)
    assert check(program.image, config) == []
    device, rng = Golden(config), np.random.default_rng(0)
    device.load(program.image)
    for state in program.states:
        reset = np.full(state.shape, state.reset, state.chip_dtype)
        device.write(Segment.WORK, reset.tobytes(), state.offset)
    held = np.full(a.shape, 5), np.full(b.shape, -7)
    for value in random_values(rng, (3, *x.shape), "int16"):
        device.write(Segment.INPUT, value.tobytes())
        device.run()
        held = interpret(plain, value, *held)[y], held[0]
        assert device.read(Segment.OUTPUT) == held[0].tobytes()


def test_a_state_must_keep_its_shape():
    product = conv(np.random.default_rng(0), x := tensor((1, 1, 1, 3)), 4)
    with pytest.raises(SystolicaError, match="differ in shape or type"):
        compile_graph(with_states(graph_of(product), State(x, product.output, 0)), Config())
