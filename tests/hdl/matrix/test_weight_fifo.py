import numpy as np
import pytest
from amaranth import Cat

from systolica_hdl.isa import latency
from systolica_hdl.matrix.weight_fifo import WeightFifo
from tests.support.bench import SMALL, Bench
from tests.support.neighbours import fill_weights

TILE_TO_LOAD_CYCLES = latency.TILE_SHIFT_CYCLES - 1  # `tile` is offered a cycle after the decision
N = SMALL.array_size


def run(runs, stall=0, start=0):
    """Runs are (depth, count, dtype, zero point). Checks each tile, and returns their log."""
    fifo = WeightFifo(size=N, rows=SMALL.weight_fifo_rows)
    bench, rng = Bench(fifo), np.random.default_rng(0)
    payloads, rows, expected = [], [], []
    for depth, count, dtype, zero in runs:
        stored = rng.integers(0, 256, (count, depth, N), np.uint8)
        stored[0, 0] = 0, 127, 128, 255
        coding = {"unsigned": dtype == "uint8", "zero_point": zero}
        payloads.append({"depth": depth - 1, "runs": count - 1} | coding)
        rows += map(bytes, stored.reshape(-1, N))
        for weights in stored.view(dtype).astype(int) - zero:
            expected += [weights[k : k + N].tolist() for k in range(0, depth, N)]
    fill_weights(bench, fifo.fill, payloads, rows, stall=stall)
    tiles = bench.receive(fifo.tile, stall=stall, start=start)
    loads, weights = bench.pulses(fifo.load), bench.watch(fifo.weights)
    bench.run(until=lambda: len(tiles) == len(expected))
    assert tiles == [len(tile) - 1 for tile in expected]
    for cycle, tile in zip(loads.cycles, expected, strict=True):
        assert [list(row) for row in weights[cycle : cycle + len(tile)]] == tile
    return tiles, loads


@pytest.mark.parametrize("stall", [0, 0.6])
def test_runs_are_cut_into_tiles(stall):
    runs = [(9, 2, "int8", 0), (1, 5, "uint8", 255), (4, 3, "int8", -128), (7, 3, "uint8", 0)]
    tiles, loads = run([*runs, (2, 1, "int8", 127)], stall)
    if not stall:
        assert loads.cycles == [cycle + TILE_TO_LOAD_CYCLES for cycle in tiles.cycles]


@pytest.mark.parametrize("height", range(1, N + 1))
def test_tiles_follow_at_their_height(height):
    tiles, _ = run([(height, 12, "int8", 0)], start=30)
    assert set(tiles.gaps()[1:]) == {max(height, latency.MIN_TILE_CYCLES)}


def test_each_tile_brings_its_own_type_and_direction():
    fifo = WeightFifo(size=N, rows=SMALL.weight_fifo_rows, bfloat16=True, transposer=True)
    modes = [(0, 0), (1, 1), (0, 0), (0, 1), (1, 0)]
    runs = [{"depth": 1, "floating": floating, "transposed": turned} for floating, turned in modes]
    bench = Bench(fifo)
    fill_weights(bench, fifo.fill, runs, [bytes([1, 2] * N)] * 2 * len(modes))
    tiles = bench.receive(fifo.tile)
    loaded = bench.watch(Cat(fifo.weights[0], fifo.transposed), when=fifo.load)
    bench.run(until=lambda: len(loaded) == len(modes))
    assert tiles == [1 + N * floating for floating, _ in modes]
    assert loaded == [(0x201 if floating else 1) | turned << 16 for floating, turned in modes]
