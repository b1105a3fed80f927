"""What unrolled recurrent layers need: states, shared constants and aliases."""

import math
from dataclasses import replace

import numpy as np
import pytest

from systolica import graph as ir
from systolica.compiler import compile_graph
from systolica.ir.interpreter import interpret
from systolica_hdl.config import KIB, PRESETS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Function, ReadHostMemory, ReadWeights, Segment, decode
from systolica_sim.checker import check
from systolica_sim.golden import Golden
from tests.support.graphs import conv, graph_of, tensor
from tests.support.programs import assert_compiles_exactly, random_values


def sliced(x, start, shape, layer="slice"):
    output = tensor(shape, x.dtype)
    return ir.Slice(layer=layer, inputs=(x,), output=output, start=start, step=(1,) * len(shape))


def joined(parts, axis, layer="join"):
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return ir.Concat(layer=layer, inputs=tuple(parts), output=tensor(shape), axis=axis)


def recurrent(steps, batch=1, features=12, units=20):
    """Two products and two tables at each step. The first hidden value is the second input."""
    rng = np.random.default_rng(0)
    x, h = tensor((batch, steps, features), name="x"), tensor((batch, 1, units), name="h")
    products = [conv(rng, tensor((1, 1, 1, n)), units) for n in (features, units)]
    tables = random_values(rng, (2, 256), "int8")
    nodes, hidden = [], []
    for step in range(steps):
        nodes.append(now := sliced(x, (0, step, 0), (batch, 1, features)))
        a, b = (tensor(h.shape, "int16") for _ in products)
        for product, source, sums in zip(products, (now.output, h), (a, b), strict=True):
            nodes.append(replace(product, inputs=(source,), output=sums))
        gate = ir.Step(a, function=Function.LOOKUP, table=tables[0])
        result = ir.Step(b, bias=gate, function=Function.LOOKUP, table=tables[1])
        hidden.append(h := tensor(h.shape))
        nodes.append(ir.Elementwise(layer="cell", inputs=(a, b), output=h, result=result))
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
    first = conv(rng, tensor((1, 9, 9, 10)), 10, ir.Window(size=(3, 3)))
    first = replace(first, weights=random_values(rng, first.weights.shape, dtype), weight_zero=3)
    second = replace(first, inputs=(first.output,), output=tensor((1, 5, 5, 10)))
    assert_compiles_exactly(graph_of(first, second), config)


@pytest.mark.parametrize(("axis", "copies"), [(1, set()), (2, {"slice", "join"})])
def test_only_contiguous_parts_are_aliases(config, axis, copies):
    rng = np.random.default_rng(0)
    first = conv(rng, tensor((1, 4, 4, 3)), 5)
    start, shape = [0] * 4, list(first.output.shape)
    start[axis], shape[axis] = 1, 2
    part = sliced(first.output, tuple(start), shape)
    branches = [conv(rng, part.output, 6) for _ in range(2)]
    join = joined([branch.output for branch in branches], axis)
    graph = graph_of(first, part, *branches, join, conv(rng, join.output, 2))
    assert working_layers(assert_compiles_exactly(graph, config)) == {"conv", *copies}


def test_a_tensor_joined_twice_and_to_its_own_part(config):
    first = conv(np.random.default_rng(0), x := tensor((1, 4, 2, 3)), 3)
    part = sliced(first.output, (0, 1, 0, 0), (1, 2, 2, 3))
    inner = joined([first.output, part.output, first.output, x], 1)
    outer = joined([part.output, inner.output, first.output], 1)
    assert_compiles_exactly(graph_of(first, part, inner, outer), config)


def with_states(graph, *states):
    old = {state.before for state in states}
    inputs = tuple(port for port in graph.inputs if port.tensor not in old)
    return replace(graph, inputs=inputs, states=states)


def test_states_carry_from_run_to_run(config):
    """`a` takes a new value and `b` the old one of `a`, though `a` is updated first."""
    x, a, b, y = (tensor((2, 9), "int16", name) for name in "xaby")
    result = ir.Step(ir.Step(a, multiplier=3, offset=x), bias=b)
    plain = graph_of(ir.Elementwise(layer="sum", inputs=(x, a, b), output=y, result=result))
    program = compile_graph(with_states(plain, ir.State(a, y, 5), ir.State(b, a, -7)), config)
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
    node = conv(np.random.default_rng(0), x := tensor((1, 1, 1, 3)), 4)
    with pytest.raises(SystolicaError, match="differ in shape or type"):
        compile_graph(with_states(graph_of(node), ir.State(x, node.output, 0)), Config())
