"""Each way to lay a convolution on the array is exact, whether or not the search would take it."""

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.compiler.codegen import tile_search
from systolica.compiler.kernels.mappings import mappings
from systolica.ir import Window
from systolica_hdl.config import KIB, PRESETS, Config
from systolica_hdl.isa import MatrixMultiply, ReadWeights, geometry
from tests.support.graphs import conv, graph_of, tensor
from tests.support.programs import assert_compiles_exactly

CHIPS = [
    PRESETS["edge-256"],
    PRESETS["tiny"],
    Config(buffer_bytes=4 * KIB, accumulator_rows=128),
    Config(array_size=32, arrays=2, accumulator_rows=512),
    Config(array_size=2, buffer_bytes=2 * KIB),
]


def random_layer(rng, *, depthwise):
    def pair(*choices):
        return int(rng.choice(choices)), int(rng.choice(choices))

    window = Window(
        size=pair(1, 2, 3, 3, 3, 5, 7),
        stride=pair(1, 1, 2, 3),
        dilation=pair(1, 1, 1, 2) if depthwise else (1, 1),
        before=pair(0, 1, 1, 2),
    )
    channels = int(rng.integers(2, 21) if depthwise else rng.integers(1, 5))
    shape = (rng.integers(1, 3), *rng.permutation([rng.integers(1, 12), rng.integers(1, 70)]))
    x = tensor((*shape, channels), rng.choice(["int8", "uint8"]))
    outputs = channels if depthwise else int(rng.integers(1, 20))
    return graph_of(conv(rng, x, outputs, window, channels if depthwise else 1))


@pytest.mark.parametrize("kind", ["segments", "origin"], ids=["multiline", "in columns"])
def test_random_layers(kind, monkeypatch):
    rng, used = np.random.default_rng(0), []

    def only_that_kind(kernel, config):
        offered = list(mappings(kernel, config))
        chosen = [mapping for mapping in offered if getattr(mapping, kind)]
        used.extend(chosen[:1])
        return [chosen[rng.integers(len(chosen))]] if chosen else offered

    monkeypatch.setattr(tile_search, "mappings", only_that_kind)
    for seed in range(25):
        graph = random_layer(rng, depthwise=kind == "segments")
        assert_compiles_exactly(graph, CHIPS[seed % len(CHIPS)], seed)
    assert len(used) >= 10


def streamed_rows(config, *layers):
    """The rows that enter the array for the layer named "conv"."""
    program = compile_graph(graph_of(*layers), config)
    return sum(
        geometry.active_cycles(op, config)
        for _, op, layer in program.issued()
        if isinstance(op, MatrixMultiply) and program.layers[layer].name == "conv"
    )


@pytest.mark.parametrize(
    ("size", "side", "stride", "passes"),
    [(16, 3, 1, 1), (8, 3, 1, 2), (16, 3, 2, 4), (32, 5, 1, 1)],
)
def test_depthwise_passes(size, side, stride, passes):
    window = Window(size=(side, side), stride=(stride, stride), before=(side // 2, side // 2))
    rng, groups = np.random.default_rng(0), 8
    before = conv(rng, tensor((1, 7 * stride, 7 * stride, 4)), groups * size, layer="before")
    layer = conv(rng, before.output, groups * size, window, groups * size)
    after = conv(rng, layer.output, 4, layer="after")
    rows = streamed_rows(Config(array_size=size), before, layer, after)
    assert rows <= groups * passes * (7 + side // 2) ** 2


@pytest.mark.parametrize(("rows", "depth", "outputs"), [(1, 4000, 4), (2, 903, 3), (1, 1024, 1)])
def test_a_long_narrow_product_fills_the_columns(rows, depth, outputs):
    rng, config = np.random.default_rng(rows), PRESETS["edge-256"]
    for _ in range(3):  # with and without a bias, and a scale for each channel
        layer = conv(rng, tensor((1, rows, 1, depth)), outputs)
        program = assert_compiles_exactly(graph_of(layer), config)
        assert program.macs == rows * depth * outputs
    reads = [op for _, op, _ in program.issued() if isinstance(op, ReadWeights)]
    assert sum(geometry.weight_rows(op, config) for op in reads) <= depth / 3


def test_a_shallow_layers_whole_kernel_is_one_run():
    window = Window(size=(10, 4), stride=(2, 2), before=(4, 1))
    layer = conv(np.random.default_rng(0), tensor((1, 49, 10, 1)), 64, window)
    pixels, tiles, groups = 24 * 5, 3, 4
    assert streamed_rows(PRESETS["edge-256"], layer) == pixels * tiles * groups
