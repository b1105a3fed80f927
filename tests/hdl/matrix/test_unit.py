"""The matrix unit, and the setup inside it."""

import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from amaranth import Cat

from systolica_hdl.interfaces.accumulators import SUMS_LAG_CYCLES
from systolica_hdl.isa import MatrixMultiply, latency
from systolica_hdl.matrix.setup import Setup
from systolica_hdl.matrix.unit import MatrixUnit
from tests.support.bench import SMALL, Bench, operands, wrap
from tests.support.neighbours import buffer_reads, fill_weights

ACTIVE, WEIGHT_SHIFT, WEIGHT_STALL = 0b001, 0b010, 0b100
N = SMALL.array_size
BUFFER = bytes([128] * 8 + [255] * 8) + np.random.default_rng(0).bytes(SMALL.buffer_bytes - 16)


def multiply(op, weights, rows):
    """The instruction's definition, term by term."""
    stored = np.frombuffer(BUFFER, "uint8" if op.unsigned else "int8").tolist()
    pixels = list(np.ndindex(*op.counts[::-1]))
    for g, (pixel, (b, j, i)), c in itertools.product(
        range(len(weights)), enumerate(pixels), range(N)
    ):
        total = 0
        for v, u, k in np.ndindex(*op.kernel[::-1], op.depth):
            segment, tap = divmod(k, 2) if op.multiline else (0, k)  # two segments of two rows
            line = j + op.fill[1] - segment
            if op.multiline and (line < 0 or i + tap >= op.counts[0] + op.fill[0]):
                continue
            y = op.y_start + line * op.strides[1] + v * op.kernel_strides[1]
            x = op.x_start + i * op.strides[0] + u * op.kernel_strides[0]
            x += tap * op.strides[0] + c if op.depthwise else k
            inside = all(0 <= p < end for p, end in ((x, op.x_limit), (y, op.y_limit)) if end)
            if inside and not (op.depthwise and g * N + c >= op.width):
                a = stored[op.address + g * op.group_stride + b * op.strides[2] + y + x]
                total += (a - op.zero_point) * int(weights[g, v, u, k, c])
        at = op.accumulator + g * len(pixels) + pixel, c
        rows[at] = wrap((total << 8 * op.byte_shift) + (rows[at] if op.accumulate else 0))


def run(ops, stall=0, start=0):
    unit = MatrixUnit(SMALL)
    bench, rng = Bench(unit), np.random.default_rng(1)
    runs, rows, expected = [], [], {}
    for op in ops:
        weights = rng.integers(-128, 128, (-(-op.width // N), *op.kernel[::-1], op.depth, N), "i1")
        weights[..., 0] = -128
        runs.append({"depth": op.depth - 1, "runs": math.prod(weights.shape[:3]) - 1})
        rows += map(bytes, weights.reshape(-1, N))
        multiply(op, weights, expected)
    fill_weights(bench, unit.fill, runs, rows, stall=stall)
    buffer_reads(bench, unit.buffer, BUFFER)
    bench.send(unit.control.issue, map(operands, ops), stall=stall, start=start)
    port = unit.accumulators
    updates, sums = bench.watch(port.update.payload, port.update.valid), bench.watch(port.sums)
    retired, active = bench.pulses(unit.control.retired), bench.pulses(unit.active)
    states = bench.watch(Cat(unit.active, unit.weight_shift, unit.weight_stall))
    faults = bench.pulses(unit.control.fault.cause)
    bench.run(until=lambda: len(retired) == len(ops))

    found = {}
    for cycle, update in zip(updates.cycles, updates, strict=True):
        for c, total in enumerate(sums[cycle + SUMS_LAG_CYCLES]):
            found[update.row, c] = wrap(total + (found[update.row, c] if update.accumulate else 0))
    assert found == expected
    assert not faults
    assert all(state.bit_count() <= 1 for state in states)
    assert retired.cycles[-1] - active.cycles[-1] == latency.matrix_retire_cycles(SMALL)
    return SimpleNamespace(active=active, states=states)


@pytest.mark.parametrize("stall", [0, 0.6])
def test_products_and_convolutions(stall):
    dense = {"counts": (3,), "strides": (8,), "depth": 7, "width": 5}
    image = {"address": 101, "counts": (3, 2, 2), "strides": (3, 9, 40), "y_start": -9}
    image |= {"x_start": -3, "x_limit": 9, "y_limit": 18, "kernel_strides": (3, 9), "depth": 3}
    ops = [
        MatrixMultiply(**dense),
        MatrixMultiply(**dense, accumulate=True, unsigned=True, byte_shift=3),
        MatrixMultiply(**image, kernel=(3, 2), accumulator=8, zero_point=-128),
        MatrixMultiply(
            **image, kernel=(1, 3), accumulator=40, depthwise=True, width=6, group_stride=4
        ),
    ]
    assert WEIGHT_STALL in run(ops, stall).states


def test_multiline_products_take_a_cycle_for_each_pixel_of_their_window():
    image = {"address": 60, "strides": (5, 40, 200), "depthwise": True, "width": 6, "depth": 4}
    fills = (1, 1), (0, 1), (1, 0), (0, 0)
    ops = [
        MatrixMultiply(**image, multiline=True, counts=(3 + k % 2, 2, 2), fill=fill)
        for k, fill in enumerate(fills)
    ]
    ops.insert(2, MatrixMultiply(**image, counts=(2,)))
    result = run([replace(op, accumulate=k > 1) for k, op in enumerate(ops)])
    groups, windows = 2, (4 * 3, 4 * 3, 4 * 2, 4 * 2)
    assert len(result.active) == groups * (2 * sum(windows) + 5)


@pytest.mark.parametrize(("pixels", "height"), [(9, 4), (4, 4), (1, 4), (2, 3), (1, 1)])
def test_a_tile_takes_as_long_as_its_longer_side(pixels, height):
    op = MatrixMultiply(counts=(pixels,), strides=(5,), depth=height, kernel=(7,))
    result = run([op], start=30)
    starts = result.active.cycles[::pixels]
    assert set(np.diff(starts)[1:]) == {latency.tile_cycles(pixels, height)}
    if pixels < height:
        assert set(result.states[starts[1] : starts[-1]]) == {ACTIVE, WEIGHT_SHIFT}


def test_setup_alone():
    setup = Setup(SMALL)
    bench = Bench(setup)
    op = MatrixMultiply(address=21, counts=(5,), strides=(7,), depth=N, unsigned=True)
    bench.send(setup.issue, [operands(op)] * 2)
    tiles = bench.send(setup.tile, [N - 1] * 2)
    buffer_reads(bench, setup.buffer, BUFFER)
    values = bench.watch(setup.values, setup.has_target)
    bench.run(60)
    assert [bytes(row) for row in values] == 2 * [BUFFER[21 + 7 * k :][:N] for k in range(5)]
    assert values.cycles == [
        tile + latency.MATRIX_SETUP_CYCLES + k for tile in tiles.cycles for k in range(5)
    ]
    assert tiles.gaps()[0] - 5 == latency.PRODUCT_GAP_CYCLES
