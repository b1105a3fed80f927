"""Chips that do the same work are compiled, timed and checked once."""

from unittest.mock import Mock

import numpy as np
import pytest

import systolica
from systolica import PartitionSpec as P
from systolica.api import verify
from systolica.compiler import slices as compiling
from systolica.importers.matmul import matmul_graph
from systolica_sim import checker, timing
from tests.support.tools import LINKED

# The batch, the partitions, and the number of different programs on 4×8 chips.
CASES = {
    "nothing is split": (1, {"*": P()}, 1),
    "examples are split evenly": (8, {"a": P("data")}, 1),
    "examples are split unevenly": (6, {"a": P("data")}, 2),
    "weights are split along one axis": (1, {"*": P(None, "data"), "c": P()}, 4),
    "the layer has fewer channels than shards": (1, {"*": P(None, "model")}, 1),
}


@pytest.mark.parametrize(("batch", "partitions", "different"), CASES.values(), ids=CASES)
def test_each_program_is_handled_once(batch, partitions, different, monkeypatch):
    spies = []
    for module, name in (compiling, "compile_graph"), (timing, "ChipModel"), (checker, "check"):
        spies.append(Mock(wraps=getattr(module, name)))
        monkeypatch.setattr(module, name, spies[-1])
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((batch, 1, 9), (9, 6)))
    graph = matmul_graph((1, 9), np.int8, b)
    program = systolica.compile(graph, LINKED, batch=batch, slice="4x8", partitions=partitions)
    systolica.estimate(program)
    verify(program)
    assert [spy.call_count for spy in spies] == [different] * 3
    found = systolica.run(program, a, backend="golden").output
    np.testing.assert_array_equal(found.reshape(batch, 1, 6), a.astype(np.int32) @ b)
