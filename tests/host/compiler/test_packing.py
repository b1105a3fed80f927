"""Packed weights are the same weights, in fewer bytes, and never cost cycles."""

import numpy as np
import pytest

import systolica
from systolica.compiler.memory.packing import pack, packed_share
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import PRESETS, Config
from systolica_sim.golden.unpacking import unpack
from tests.support.programs import assert_compiles_exactly
from tests.support.weights import varied_weights

EDGE = PRESETS["edge-256"]
PLAIN = EDGE.updated({"packed_weights": False})
RNG = np.random.default_rng(0)
WEIGHTS = {
    # The weights, and the most bits that each may take.
    "int4": (RNG.integers(-8, 8, (256, 64), np.int8), 4.6),
    "pruned": (RNG.integers(-128, 128, (256, 64), np.int8) * (RNG.random((256, 64)) < 0.1), 2.1),
    "narrow": (RNG.integers(-128, 128, (4001, 4), np.int8), 12.1),
    "small uint8": (RNG.integers(0, 32, (256, 64), np.uint8), 6.6),
    "incompressible": (RNG.integers(-128, 128, (256, 64), np.int8), 8),
}


def test_the_format_by_example():
    rows = np.array([[1, -2, 0, 0, 0, 0, 0, -1], [0, 0, 100, 0, 0, -7, 0, 0], [0] * 8], np.int8)
    headers = [0xA2, 0x00]  # two bits, and sparse with two weights; then all zeros
    planes, sparse = [0b1000_0010, 0b1000_0001], [0b0010_0100, 100, 249]
    assert pack(rows, Config()).tolist() == [[*headers, *planes, *sparse, 0]]


@pytest.mark.parametrize("lanes", [2, 8, 16, 64])
def test_unpacking_gives_the_weights_back(lanes):
    config, rng = Config(array_size=lanes), np.random.default_rng(lanes)
    for count in (1, 2, 3, 501):
        rows = varied_weights(rng, (count, lanes))
        packed = pack(rows, config)
        np.testing.assert_array_equal(unpack(packed.ravel(), count, config).view(np.int8), rows)
    assert packed.size / rows.size == pytest.approx(packed_share(rows, config), abs=0.02)


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_layer_takes_fewer_bytes_and_no_more_cycles(name):
    weights, bits = WEIGHTS[name]
    graph = matmul_graph((1, len(weights)), "int8", weights)
    program = assert_compiles_exactly(graph, EDGE)
    assert 8 * len(program.image.constants) <= bits * weights.size
    for preset in (EDGE, PRESETS["edge-64"]):
        plain = preset.updated({"packed_weights": False})
        assert systolica.estimate(graph, preset).cycles <= systolica.estimate(graph, plain).cycles


def test_weights_that_stay_in_the_buffer_are_packed_too():
    weights = RNG.integers(-8, 8, (200, 16), np.int8)
    program = assert_compiles_exactly(matmul_graph((1100, 200), "int8", weights), EDGE)
    reads = [op for _, op, _ in program.issued() if op.mnemonic == "read_weights"]
    assert all(op.packed and op.from_buffer for op in reads)


def test_a_table_of_shapes_has_no_weights_to_pack(tmp_path):
    (table := tmp_path / "layers.csv").write_text("name, M, N, K,\nfc, 1, 256, 256,\n")
    assert systolica.estimate(table, EDGE).cycles == systolica.estimate(table, PLAIN).cycles
