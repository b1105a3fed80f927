"""Mistakes that accelerators of this kind are known to invite."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica.compiler import compile_graph
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import PRESETS
from systolica_hdl.isa import (
    Activate,
    Element,
    MatrixMultiply,
    ReadHostMemory,
    ReadWeights,
    Segment,
    Space,
    Sync,
    Vectors,
    WriteHostMemory,
)
from systolica_sim.backends import open_device
from systolica_sim.device import Hang
from tests.support.chips import assert_multiplies, image, matrices, open_chip
from tests.support.programs import execute


@pytest.fixture(scope="module", params=["tiny", "edge-64"])
def chip(request):
    with open_chip(request.param) as device:
        yield device


def run_to_rows(chip, count, *program):
    """The constants as int8, and the first `count` accumulator rows after `program`."""
    n = chip.config.array_size
    copy = Activate(
        source=Vectors(space=Space.ACCUMULATORS, strides=(1,)),
        result=Vectors(element=Element.INT32, strides=(4 * n,)),
        counts=(count,),
        width=n,
    )
    send = WriteHostMemory(segment=Segment.OUTPUT, size=4 * n * count)
    loaded = image(chip.config, *program, Sync(), copy, Sync(), send)
    chip.load(loaded)
    chip.run()
    rows = np.frombuffer(chip.read(Segment.OUTPUT), "<i4", count * n).reshape(count, n)
    return np.frombuffer(loaded.constants, np.int8).astype(np.int64), rows


@pytest.mark.parametrize(("a", "b"), [(-128, -128), (-128, 127), (255, 255), (255, -128)])
def test_partial_sums_do_not_overflow_on_extreme_operands(chip, a, b):
    left = np.full((2, 600), a, "uint8" if a > 127 else "int8")
    assert_multiplies(chip, left, np.full((600, 3), b, "uint8" if b > 127 else "int8"))


@pytest.mark.parametrize("pixels", range(1, 7))
def test_back_to_back_accumulation_loses_no_update(chip, pixels):
    """The weights are there first, so tiles of one row follow each other at full speed."""
    product = MatrixMultiply(counts=(pixels,), strides=(1,), kernel=(30,), kernel_strides=(7,))
    program = ReadHostMemory(size=300), ReadWeights(runs=30), Sync(), product
    data, rows = run_to_rows(chip, pixels, *program)
    weights = data[:240].reshape(30, 8)[:, : chip.config.array_size]
    np.testing.assert_array_equal(rows, data[:210].reshape(30, 7).T[:pixels] @ weights)


@pytest.mark.parametrize("preset", ["tiny", "edge-64"])
@pytest.mark.parametrize(("latency", "rate"), [(1, 8), (500, 8), (37, 0.3)])
def test_no_hang_under_real_memory_timing(preset, latency, rate):
    open_chip(preset).close()
    config = replace(PRESETS[preset], memory_latency_cycles=latency, memory_bytes_per_cycle=rate)
    with open_device(config, "verilator", stall_seed=latency) as device:
        assert_multiplies(device, *matrices(19, 45, 21))


def test_the_smallest_array_does_not_stall():
    with open_device(replace(PRESETS["tiny"], array_size=2), "amaranth") as device:
        assert_multiplies(device, *matrices(2, 3, 3))


def test_a_second_inference_needs_no_reset(chip):
    a, b = matrices(7, 30, 13)
    program = compile_graph(matmul_graph(a.shape, a.dtype, b), chip.config)
    _, first = execute(chip, program, a)
    for seed in (1, 2):
        a, _ = matrices(7, 30, 13, seed)
        chip.write(Segment.INPUT, a.tobytes(), program.inputs[0].offset)
        assert chip.run().counters == first.counters
        found = np.frombuffer(chip.read(Segment.OUTPUT), "<i4", 7 * 13, program.outputs[0].offset)
        np.testing.assert_array_equal(found.reshape(7, 13), a.astype(int) @ b)


def test_padding_holds_for_lines_longer_than_a_burst(chip):
    """Three lines of 301 bytes, with a 3 × 3 window on every 50th column."""
    load = ReadHostMemory(
        offset=3, address=5, size=301, counts=(3,), memory_strides=(301,), buffer_strides=(310,)
    )
    window = {"x_start": -1, "y_start": -310, "x_limit": 301, "y_limit": 930, "depth": 3}
    window |= {"kernel": (1, 3), "kernel_strides": (0, 310)}
    product = MatrixMultiply(address=5, counts=(7, 3), strides=(50, 310), **window)
    data, rows = run_to_rows(chip, 21, load, ReadWeights(depth=3, runs=3), Sync(), product)
    padded = np.pad(data[3:906].reshape(3, 301), 1)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))[:, ::50].reshape(21, 9)
    weights = data[:72].reshape(9, 8)[:, : chip.config.array_size]
    np.testing.assert_array_equal(rows, patches @ weights)


def test_the_driver_does_not_wait_forever(chip):
    chip.load(image(chip.config, MatrixMultiply()))
    with pytest.raises(Hang, match=r"matrix engine .* waits for weights"):
        chip.run()


def test_a_program_for_another_configuration_is_refused(chip):
    other = replace(chip.config, array_size=16)
    a, b = matrices(2, 3, 4)
    program = compile_graph(matmul_graph(a.shape, a.dtype, b), other)
    assert chip.read_register("identity") == chip.config.identity != other.identity
    with pytest.raises(systolica.SystolicaError, match="another configuration: array_size"):
        systolica.run(program, a, chip.config, backend="verilator")
