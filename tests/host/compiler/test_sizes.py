"""What the limits on size rest on. The refusals of files are in `tests/host/test_limits.py`."""

import tracemalloc

import numpy as np
import pytest

from systolica import graph as ir
from systolica.compiler import compile_graph, limits, matmul_graph
from systolica.compiler.codegen import lowering
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Halt, ReadHostMemory, Segment, WriteHostMemory, encode
from systolica_sim.checker import check
from systolica_sim.device import Image
from tests.support.graphs import conv, graph_of, tensor

MINI = load_config("v5e-mini", buffer_bytes=1 << 14)


def node(kind, shape, *inputs, **fields):
    return kind(layer="it", inputs=inputs, output=tensor(shape, inputs[0].dtype), **fields)


IMAGE, FLOATS = tensor((2, 40, 40, 48)), tensor((3, 200, 200), "float32")
NODES = {
    "convolution": conv(np.random.default_rng(0), IMAGE, 40, ir.Window(size=(3, 3))),
    "sweep": node(ir.Elementwise, IMAGE.shape, IMAGE, result=ir.Step(IMAGE, shift=1)),
    "pool": node(ir.MaxPool, (2, 11, 11, 48), IMAGE, window=ir.Window(size=(30, 30))),
    "contraction": node(ir.MatMul, FLOATS.shape, FLOATS, FLOATS),
    "lookup": node(ir.Gather, (3, 300, 200), FLOATS, tensor((300,), "int32", "ids"), axis=1),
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
    with pytest.raises(SystolicaError, match=r"1,000,000 operations .* the limit is 262,144"):
        ir.Graph(inputs=(), outputs=(), nodes=(NODES["sweep"],) * 1_000_000)


def test_the_kernels_of_one_node_count_as_operations(monkeypatch):
    monkeypatch.setattr(ir, "MAX_OPERATIONS", 100)
    indices = tensor((1000,), "int32", data=np.zeros(1000, np.int32))
    graph = graph_of(node(ir.Gather, (1000, 40, 40, 48), IMAGE, indices, axis=0))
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
