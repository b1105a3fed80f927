"""What the limits on size rest on. The refusals of files are in `tests/host/test_limits.py`."""

import tracemalloc

import numpy as np
import pytest

from systolica import ir
from systolica.compiler import compile_graph, limits
from systolica.compiler.codegen import lowering
from systolica.importers.matmul import matmul_graph
from systolica.ir import (
    INT8,
    Graph,
    Requantization,
    VectorOp,
    Window,
)
from systolica.ir.verifier import verify
from systolica.ops.matmul import ArrayMatMul
from systolica.ops.movement import (
    IndexedLoad,
)
from systolica.ops.window_reduce import WindowReduce
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Halt, ReadHostMemory, Reduction, Segment, WriteHostMemory, encode
from systolica_sim.checker import check
from systolica_sim.device import Image
from tests.support import graphs
from tests.support.graphs import conv, graph_of, node, tensor

MINI = load_config("v5e-mini", buffer_bytes=1 << 14)


IMAGE, FLOATS = tensor((2, 40, 40, 48)), tensor((3, 200, 200), "float32")
MAX_POOL = WindowReduce(
    window=Window(size=(30, 30)), reduction=Reduction.MAX, each=Requantization(), element=INT8
)
NODES = {
    "convolution": conv(np.random.default_rng(0), IMAGE, 40, Window(size=(3, 3))),
    "sweep": graphs.program(VectorOp(IMAGE, shift=1), layer="it"),
    "pool": node(MAX_POOL, IMAGE),
    "contraction": node(ArrayMatMul.of_floats(), FLOATS, FLOATS),
    "lookup": node(IndexedLoad(1), FLOATS, tensor((300,), "int32", "ids")),
}


@pytest.mark.parametrize("node", NODES.values(), ids=NODES)
def test_instructions_are_counted_in_advance(node, monkeypatch):
    counts, printed = [], {}
    monkeypatch.setattr(lowering, "require_instructions", lambda count, *_: counts.append(count))
    compile_graph(graph_of(node), MINI, on_pass=printed.__setitem__)
    emitted = len(printed["lower"].splitlines())
    assert emitted / 2 <= counts[-1] <= emitted


def test_instructions_beyond_the_count_are_refused_too(monkeypatch):
    monkeypatch.setattr(lowering, "require_instructions", lambda *_: None)
    monkeypatch.setattr(limits, "MAX_INSTRUCTIONS", 10)
    with pytest.raises(SystolicaError, match="11 instructions by layer it"):
        compile_graph(graph_of(NODES["sweep"]), MINI)


def test_a_million_operators_are_refused():
    nodes = (NODES["sweep"],) * 1_000_000
    with pytest.raises(SystolicaError, match=r"1,000,000 operations .* the limit is 262,144"):
        verify(Graph(inputs=(), outputs=(), nodes=nodes))


def test_the_kernels_of_one_node_count_as_operations(monkeypatch):
    monkeypatch.setattr(ir.graph, "MAX_OPERATIONS", 100)
    scattered = np.random.default_rng(0).integers(0, 40, 1000, np.int32)
    indices = tensor((1000,), "int32", data=scattered)
    graph = graph_of(node(IndexedLoad(1), IMAGE, indices, layer="it"))
    with pytest.raises(SystolicaError, match="101 operations by layer it"):
        compile_graph(graph, PRESETS["edge-64"])


def test_a_large_output_takes_less_memory_to_compile_and_check_than_it_has_bytes():
    graph = matmul_graph((4096, 8), "int8", np.ones((8, 1024), np.int8))
    config = load_config("v5e", buffer_bytes=1 << 19)
    tracemalloc.start()
    try:
        program = compile_graph(graph, config)
        assert check(program.image, config) == []
        assert tracemalloc.get_traced_memory()[1] < program.image.output_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("offset, found", [(64, []), (128, ["work byte 128"]), (127, ["byte 128"])])
def test_hazards_in_a_segment_are_exact_to_the_byte(offset, found):
    rows = {"size": 64, "counts": (2,), "memory_strides": (128,), "buffer_strides": (64,)}
    store = WriteHostMemory(segment=Segment.WORK, **rows)
    load = ReadHostMemory(segment=Segment.WORK, offset=offset, address=512, size=64)
    image = Image(code=encode([store, load, Halt()], MINI), work_bytes=1024)
    problems = check(image, MINI)
    assert len(problems) == len(found)
    assert all(text in problem.message for text, problem in zip(found, problems, strict=True))
