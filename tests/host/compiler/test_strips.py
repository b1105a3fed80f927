"""Layers that run strip by strip."""

from unittest.mock import patch

import numpy as np
import pytest

from systolica import estimate, load_config
from systolica.compiler import compile_graph
from systolica.compiler.codegen import matmul
from systolica.compiler.strips import planning, rewriting
from systolica.ir import VectorOp, Window
from systolica.ir.interpreter import interpret
from systolica_hdl.config import KIB
from systolica_sim.golden import Golden
from tests.support.graphs import conv, graph_of, program, tensor
from tests.support.programs import assert_compiles_exactly, execute, random_values
from tests.support.tall_networks import tall_network

SMALL = load_config("edge-256", buffer_bytes=32 * KIB)


def bottleneck(batch=1, height=64, dilation=1):
    """An inverted residual block, whose two wide tensors are each three times the buffer."""
    rng, x = np.random.default_rng(0), tensor((batch, height, 16, 16))
    window = Window(size=(3, 3), dilation=(dilation, dilation), before=(dilation, dilation))
    expand = conv(rng, x, 96, layer="expand")
    filtered = conv(rng, expand.output, 96, window, 96, layer="filter")
    project = conv(rng, filtered.output, 16, layer="project")
    total = program(VectorOp(project.output, bias=x, shift=1), layer="add")
    return graph_of(expand, filtered, project, total)


def without_strips(graph, config):
    with patch.object(planning.Planner, "plans", return_value=[]):
        return compile_graph(graph, config)


@pytest.mark.parametrize(("batch", "height", "dilation"), [(1, 61, 1), (2, 30, 2), (9, 4, 1)])
def test_a_block_s_wide_tensors_stay_on_chip(batch, height, dilation):
    graph = bottleneck(batch, height, dilation)
    strips, whole = assert_compiles_exactly(graph, SMALL), without_strips(graph, SMALL)
    assert strips.image.work_bytes == 0 < whole.image.work_bytes
    assert strips.layers == whole.layers
    assert {*strips.instruction_layers} == {0, 1, 2, 3}
    assert estimate(strips).cycles < 0.9 * estimate(whole).cycles


def test_more_strips_take_no_more_searches_or_constants():
    def searches_and_constants(batch):
        with patch.object(matmul, "choose_tiling", wraps=matmul.choose_tiling) as search:
            constants = compile_graph(bottleneck(batch), SMALL).image.constants
        return search.call_count, len(constants)

    assert searches_and_constants(4) == searches_and_constants(2)


def test_a_tap_inside_a_group_has_the_whole_tensor():
    graph = bottleneck(height=40)
    x = random_values(np.random.default_rng(1), graph.inputs[0].tensor.shape, "int8")
    expected = interpret(graph, x)
    tapped = compile_graph(graph, SMALL, taps=["expand"])
    (output, tap), _ = execute(Golden(SMALL), tapped, x)
    np.testing.assert_array_equal(tap, expected[graph.nodes[0].output])
    np.testing.assert_array_equal(output, expected[graph.outputs[0].tensor])


def test_layers_with_more_weights_than_activations_stay_whole():
    rng = np.random.default_rng(0)
    first = conv(rng, tensor((1, 8, 8, 512)), 512, layer="first")
    graph = graph_of(first, conv(rng, first.output, 512, layer="second"))
    assert compile_graph(graph, SMALL).image.work_bytes == 8 * 8 * 512


def test_random_networks_are_exact_in_strips_even_where_those_lose():
    config = load_config("edge-64", buffer_bytes=6 * KIB)
    with (
        patch.object(planning, "MARGIN", -0.9),
        patch.object(rewriting, "_Strips", wraps=rewriting._Strips) as groups,
    ):
        for seed in range(6):
            assert_compiles_exactly(tall_network(seed, batch=1 + seed % 3 // 2), config)
    assert groups.call_count >= 5
