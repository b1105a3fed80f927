"""Weights that are fetched long before their products."""

from unittest.mock import patch

import numpy as np
import pytest

from systolica import estimate, load_config
from systolica.compiler import compile_graph, pipeline
from systolica.ir import Window
from systolica_hdl.config import KIB
from tests.support.graphs import changed, constant, conv, graph_of, tensor
from tests.support.programs import assert_compiles_exactly

CONFIG = load_config("edge-256", buffer_bytes=128 * KIB, weight_fifo_tiles=4)


def late_weights(largest):
    """A layer that leaves the port idle, and then one of 40 KiB of weights and a single pixel."""
    rng, window = np.random.default_rng(0), Window(size=(5, 5), before=(2, 2))
    busy = conv(rng, tensor((1, 20, 20, 16)), 32, window, layer="busy")
    pixel = conv(rng, busy.output, 128, Window(stride=(20, 20)), layer="pixel")
    late = conv(rng, pixel.output, 320, layer="late")
    weights = constant(rng.integers(-largest, largest, (320, 1, 1, 128), "int8"))
    return graph_of(busy, pixel, changed(late, pixel.output, weights, weight_zero=0))


@pytest.mark.parametrize("largest", [128, 32], ids=["plain", "packed"])
def test_late_weights_cross_the_port_while_it_is_idle(largest):
    graph = late_weights(largest)
    passes = [each for each in pipeline.MACHINE_PASSES if each is not pipeline.prefetch_weights]
    with patch.object(pipeline, "MACHINE_PASSES", passes):
        streamed = estimate(compile_graph(graph, CONFIG))
    early = estimate(assert_compiles_exactly(graph, CONFIG))
    rows = 128 * 320 // CONFIG.lanes  # the array takes one a cycle
    assert early.layers[-1].cycles < 1.15 * rows
    assert early.cycles < streamed.cycles - 0.3 * rows
    assert early.layers[-1].moved_bytes == streamed.layers[-1].moved_bytes
