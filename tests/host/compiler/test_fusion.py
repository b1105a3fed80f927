from dataclasses import replace

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.compiler.strips.planning import Planner
from systolica.ir import (
    VectorOp,
    Window,
)
from systolica_hdl.config import KIB, Config
from tests.support import graphs
from tests.support.graphs import changed, conv, graph_of, tensor
from tests.support.programs import assert_compiles_exactly

SMALL = Config(buffer_bytes=4 * KIB, accumulator_rows=128)
JOINS = {
    "one step": lambda y, x: VectorOp(x, bias=y, shift=1),
    "sums first": lambda y, x: VectorOp(x, multiplier=3, offset=VectorOp(y, multiplier=5)),
    "sums last": lambda y, x: VectorOp(y, multiplier=3, offset=VectorOp(x, multiplier=5)),
    "both scaled": lambda y, x: VectorOp(VectorOp(x, shift=1), bias=VectorOp(y, shift=2)),
    "sums twice": lambda y, x: VectorOp(VectorOp(y, multiplier=x, shift=7), offset=y),
}


@pytest.fixture(autouse=True)
def _whole_layers(monkeypatch):
    """In strips, these tensors would not spill at all."""
    monkeypatch.setattr(Planner, "plans", lambda self: [])


def residual(join, channels=12, groups=1, **requantization):
    rng = np.random.default_rng(0)
    first = conv(rng, tensor((2, 18, 16, 2)), channels, layer="first")
    window = Window(size=(3, 1), before=(1, 0))
    second = conv(rng, x := first.output, channels, window, groups, layer="second")
    second = changed(second, requantization=replace(second.op.requantization, **requantization))
    return graph_of(first, second, graphs.program(join(second.output, x), layer="add"))


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(("channels", "groups"), [(12, 12), (6, 1)])
def test_the_sums_of_a_spilled_residual_never_reach_memory(join, channels, groups):
    program = assert_compiles_exactly(residual(JOINS[join], channels, groups), SMALL)
    assert program.image.work_bytes == 2 * 18 * 16 * channels
    assert {program.layers[i].name for i in program.instruction_layers} == {
        "first",
        "second",
        "add",
    }


def test_a_residual_is_exact_on_any_chip(config):
    assert_compiles_exactly(residual(JOINS["both scaled"], channels=5), config)


def test_sums_that_wrap_in_their_type_are_stored_first():
    assert_compiles_exactly(residual(JOINS["one step"], low=-999, high=999, shift=34), SMALL)


def test_sums_that_are_tapped_are_stored():
    program = compile_graph(residual(JOINS["one step"]), SMALL, taps=["second"])
    assert program.image.work_bytes == 2 * (2 * 18 * 16 * 12)
