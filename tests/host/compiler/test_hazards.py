"""The compiler's analysis of memory accesses, against the checker's and against brute force."""

import itertools

import numpy as np
import pytest

from systolica.compiler import compile_graph
from systolica.compiler.machine import hazards
from systolica.compiler.machine.accesses import accesses
from systolica.compiler.machine.hazards import find_dependencies
from systolica.compiler.machine.ir import MachineProgram, Task
from systolica.ir import Window
from systolica_hdl.config import Config
from systolica_hdl.isa import EngineInstruction, ReadHostMemory, Segment, WriteHostMemory, decode
from systolica_hdl.isa.footprint import footprint
from tests.support.graphs import conv, graph_of, tensor


def units(memory, start, loops):
    steps = itertools.product(*([i * stride for i in range(count)] for count, stride in loops))
    return {(memory, start + sum(each)) for each in steps}


def units_of_accesses(found):
    return set().union(*(units(a.memory, a.start, [(a.length, 1), *a.loops]) for a in found))


def units_of_regions(regions):
    sets = (units(r.memory.name, r.start, zip(r.counts, r.strides, strict=True)) for r in regions)
    return set().union(*sets)


@pytest.mark.parametrize("groups", [1, 11])
@pytest.mark.parametrize("stride", [1, 2, 4])
def test_accesses_cover_the_checkers_footprints(groups, stride):
    window = Window(size=(3, 3), stride=(stride, stride), before=(1, 1))
    layer = conv(np.random.default_rng(0), tensor((1, 6, 7, 11)), 11, window, groups)
    code = decode(compile_graph(graph_of(layer), Config()).image.code, Config())
    ops = [at.instruction for at in code if isinstance(at.instruction, EngineInstruction)]
    assert ops
    for op in ops:
        reads, writes = map(units_of_accesses, accesses(op, Config()))
        true_reads, true_writes = map(units_of_regions, footprint(op, Config()))
        assert writes == true_writes
        assert reads | writes >= true_reads


@pytest.mark.parametrize(("block", "coarse"), [(1, False), (4, False), (1, True)])
def test_dependencies_order_every_conflict_and_nothing_unrelated(block, coarse, monkeypatch):
    if coarse:  # as in a memory of gigabytes, where neighbours may wait for each other too
        monkeypatch.setattr(hazards, "MAX_BLOCKS", 100)
        monkeypatch.setattr(hazards, "COARSE_BLOCK_BYTES", 3)
    rng, tasks, reads, writes = np.random.default_rng(block), [], [], []
    for _ in range(80):
        kind = (ReadHostMemory, WriteHostMemory)[rng.integers(2)]
        offset, address = (block * rng.integers(40, 200, 2)).tolist()
        outer, inner = (block * rng.integers(-12, 12, 2)).tolist()
        size, count = block * int(rng.integers(1, 6)), int(rng.integers(1, 4))
        loop = {"counts": (count,), "memory_strides": (outer,), "buffer_strides": (inner,)}
        op = kind(segment=Segment.WORK, offset=offset, address=address, size=size, **loop)
        work = units("work", offset, [(size, 1), (count, outer)])
        buffer = units("buffer", address, [(size, 1), (count, inner)])
        tasks.append(Task(op, "it"))
        reads.append(work if kind is ReadHostMemory else buffer)
        writes.append(buffer if kind is ReadHostMemory else work)

    ancestors = []
    for i, direct in enumerate(find_dependencies(MachineProgram(Config(), tasks)).dependencies):
        ancestors.append(direct.union(*(ancestors[k] for k in direct)))
        touched = reads[i] | writes[i]
        reach = range(-2, 3) if coarse else [0]
        nearby = {(memory, at + k) for memory, at in touched for k in reach}
        assert all(nearby & (reads[k] | writes[k]) for k in direct)
        assert {k for k in range(i) if writes[k] & touched or reads[k] & writes[i]} <= ancestors[i]
