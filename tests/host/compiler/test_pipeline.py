import re
from dataclasses import replace

import numpy as np
import pytest

from systolica.compiler.pipeline import compile_graph, to_primitives
from systolica.ir import (
    VectorOp,
    Window,
)
from systolica.ops.movement import (
    ConstantPad,
    Reshape,
)
from systolica_hdl.config import KIB, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import decode
from systolica_sim.golden import Golden
from tests.support import graphs
from tests.support.evaluate import evaluate_layers
from tests.support.graphs import changed, conv, graph_of, node, tensor
from tests.support.needs import ROOT
from tests.support.programs import assert_compiles_exactly, execute, random_values


def network(pad_value=None):
    """A padded 3×3 convolution and a pointwise one, whose outputs are added."""
    rng, x = np.random.default_rng(0), tensor((1, 12, 12, 8), name="x")
    long = conv(rng, tensor((1, 14, 14, 8)), 16, Window(size=(3, 3)), layer="long")
    short = conv(rng, x, 16, layer="short")
    value = long.op.input_zero if pad_value is None else pad_value
    pad = node(ConstantPad({1: (1, 1), 2: (1, 1)}, value), x, layer="pad")
    long = changed(long, pad.output)
    add = graphs.program(VectorOp(long.output, bias=short.output, shift=1), layer="add")
    return graph_of(pad, long, short, add)


def working_layers(program):
    return {program.layers[index].name for index in program.instruction_layers}


def test_only_zero_padding_is_folded_into_a_window():
    assert "pad" not in working_layers(assert_compiles_exactly(network(), Config()))
    assert "pad" in working_layers(assert_compiles_exactly(network(pad_value=99), Config()))


def test_tensors_spill_only_when_they_do_not_fit():
    assert compile_graph(network(), Config()).image.work_bytes == 0
    spilled = assert_compiles_exactly(network(), Config(buffer_bytes=2 * KIB))
    assert spilled.image.work_bytes == 12 * 12 * 16


def test_taps_hold_each_layers_output(config):
    graph = network()
    x = random_values(np.random.default_rng(1), (1, 12, 12, 8), "int8")
    expected = evaluate_layers(graph, x)
    program = compile_graph(graph, config, taps=list(expected))
    (_, *taps), _ = execute(Golden(config), program, x)
    assert [binding.name for binding in program.taps] == list(expected)
    for found, wanted in zip(taps, expected.values(), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_an_unknown_tap_is_refused():
    with pytest.raises(SystolicaError, match="did you mean 'short'"):
        compile_graph(network(), Config(), taps=["shrot"])


def test_outputs_that_are_inputs_constants_or_each_other(config):
    graph = network()
    (x,), total = (port.tensor for port in graph.inputs), graph.nodes[-1].output
    flat = node(Reshape((144 * 16,)), total)
    fixed = tensor((3,), data=np.array([1, -2, 3], "int8"))
    outputs = [x, fixed, total, flat.output, total, graph.nodes[1].output]
    assert_compiles_exactly(graph_of(*graph.nodes, flat, outputs=outputs), config)


def test_every_pass_prints_its_result():
    printed = {}
    graph = to_primitives(network(), printed.__setitem__)
    compile_graph(graph, Config(), on_pass=printed.__setitem__)
    page = (ROOT / "docs" / "compiler.md").read_text(encoding="utf-8")
    assert list(printed) == re.findall(r"^\| `(\w+)` \| `[\w/]+\.py`", page, re.MULTILINE)
    assert "Pad(" in printed["fold_padding"]
    assert "Pad(" not in printed["remove_dead_nodes"]
    assert "after=" not in printed["schedule"]
    assert "after=" in printed["place_waits"]


def test_each_instruction_belongs_to_a_layer():
    program = compile_graph(replace(network(), layers={"long": "CONV_2D"}), Config())
    assert len(program.instruction_layers) == len(list(decode(program.image.code, Config())))
    assert (program.layers[1].operator, program.layers[1].shape) == ("CONV_2D", (1, 12, 12, 16))
    assert program.macs == 144 * 16 * 8 * (9 + 1)
