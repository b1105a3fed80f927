"""Chips with the least of each memory give right answers, alone and in slices."""

import numpy as np
import pytest

import systolica
from systolica import PartitionSpec as P
from systolica import load_config
from systolica.api import verify
from systolica.importers.matmul import matmul_graph

LEAST = {"accumulator_rows": 64, "weight_fifo_tiles": 2, "queue_words": 4, "reads_in_flight": 4}
CHIPS = {
    "narrow": {"array_size": 2, "buffer_bytes": 1024, "link_words": 2},
    # In these the buffer has 16 rows, and a link holds more than the buffer.
    "wide": {"array_size": 64, "buffer_bytes": 1024, "link_words": 4096},
    "four arrays": {"array_size": 32, "arrays": 4, "buffer_bytes": 2048, "link_words": 4096},
    "bfloat16": {"array_size": 32, "bfloat16": True, "buffer_bytes": 1024, "link_words": 4096},
}
SLICES = {
    "alone": {},
    "gathered": {"slice": "2x2", "partitions": {"*": P(None, ("data", "model")), "c": P()}},
    "summed": {"slice": "2x2", "partitions": {"*": P("data", "model")}},
}


@pytest.mark.parametrize("slice", SLICES.values(), ids=SLICES)
@pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
def test_a_product(chip, slice):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((3, 70), (70, 37)))
    graph = matmul_graph(a.shape, a.dtype, b)
    program = systolica.compile(graph, load_config(**LEAST, **chip), **slice)
    verify(program)
    assert systolica.estimate(program).cycles > 0
    found = systolica.run(program, a, backend="golden").output
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b)
