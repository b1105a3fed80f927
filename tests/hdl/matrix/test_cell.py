import itertools
import random

from systolica_hdl.matrix.cell import Cell, PairCell
from tests.support.bench import Bench, draw

EAST_CYCLES = 1
NORTH_CYCLES = 2
SOUTH_CYCLES = 3


def run(activations, weights, taps, norths, cell=None):
    cell = cell or Cell(sum_bits=20)
    bench = Bench(cell)
    bench.drive(cell.west, activations)
    bench.drive(cell.weight, weights)
    bench.drive(cell.tap, taps)
    bench.drive(cell.north, norths, start=NORTH_CYCLES)
    east, south = bench.watch(cell.east), bench.watch(cell.south)
    bench.run(len(activations) + 10)
    return east[EAST_CYCLES:][: len(activations)], south[SOUTH_CYCLES:][: len(activations)]


def test_extreme_products_with_a_new_weight_every_cycle():
    pairs = list(itertools.product([-256, -255, -128, -1, 0, 127, 255], repeat=2))
    values, weights = zip(*pairs, strict=True)
    activations = [{"value": value, "valid": 1, "load": 1, "swap": 1} for value in (0, *values)]
    _, south = run(activations, weights, [0], [0])
    assert south[1:] == [value * weight for value, weight in pairs]


def test_a_pair_cell_adds_both_products():
    def pair(low, high):
        return low % 512 + 512 * high

    terms = list(itertools.product([-256, -1, 0, 255], repeat=4))
    values = [0, *(pair(a, c) for a, _, c, _ in terms)]
    activations = [{"value": value, "valid": 1, "load": 1, "swap": 1} for value in values]
    weights = [pair(b, d) for _, b, _, d in terms]
    _, south = run(activations, weights, [0], [7], PairCell(sum_bits=32))
    assert south[1:] == [7 + a * b + c * d for a, b, c, d in terms]


def test_random_activations():
    rng = random.Random(0)
    flags = ("valid", "depthwise", "load", "swap")
    activations = [
        {"value": draw(rng, 9)} | {f: rng.getrandbits(1) for f in flags} for _ in range(300)
    ]
    weights, taps, norths = ([draw(rng, bits) for _ in activations] for bits in (9, 9, 19))
    east, south = run(activations, weights, taps, norths)
    in_use = waiting = 0
    for t, activation in enumerate(activations):
        in_use = waiting if activation["swap"] else in_use
        waiting = weights[t] if activation["load"] else waiting
        value = taps[t] if activation["depthwise"] else activation["value"]
        assert south[t] == norths[t] + activation["valid"] * value * in_use
        assert [east[t][flag] for flag in flags] == [activation[flag] for flag in flags]
        assert (
            east[t].value == activation["value"]
            or activation["depthwise"]
            or not activation["valid"]
        )
