import itertools
import random

import pytest

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Rounding, latency
from systolica_hdl.vector.scale import Scale
from tests.support.arithmetic import scaled
from tests.support.bench import Bench, draw


def cases():
    rng = random.Random(0)
    extremes = [INT32_MIN, INT32_MAX, -1, 0, 1]
    yield from itertools.product(extremes, extremes, [0, 31, 32, 63])
    for shift, odd in itertools.product(range(1, 60), [-3, -1, 1, 3]):
        # Exact ties at every shift, and their neighbours.
        left = min(shift - 1, 29)
        yield odd << left, 1 << shift - 1 - left, shift
        yield (odd << left) + rng.choice([-1, 1]), 1 << shift - 1 - left, shift
    for sign, k in itertools.product([-1, 1], range(-4, 5)):
        # Ties in a first rounding, and ties that only a first rounding makes.
        yield sign * (6 + k), 1 << 30, 33
        yield sign * ((1 << 24) + k), 1, 0
        yield sign * ((5 << 24) + 2 * k), 1, 25
        yield sign, (5 << 24) + 2 * k, 25
        yield sign * 3, (1 << 25) // 3 + k, 26
    for _ in range(150):
        yield draw(rng), draw(rng), rng.randrange(64)


@pytest.mark.parametrize(
    ("rounding", "float_rounding"),
    [(r, built) for r in Rounding for built in (False, True) if built or r != Rounding.FLOAT],
)
def test_a_rounded_product_every_cycle(rounding, float_rounding):
    scale, factors = Scale(float_rounding=float_rounding), list(cases())
    bench, delay = Bench(scale), latency.scale_cycles(float_rounding)
    bench.drive(scale.rounding, [rounding])
    ports = scale.value, scale.multiplier, scale.shift
    for port, values in zip(ports, zip(*factors, strict=True), strict=True):
        bench.drive(port, values)
    results = bench.watch(scale.floor + scale.up)
    overflows, signs = bench.watch(scale.overflow), bench.watch(scale.floor[-1])
    bench.run(len(factors) + delay + 1)
    for cycle, case in enumerate(factors, delay):
        expected = scaled(*case, rounding)
        if overflows[cycle]:
            assert abs(expected) >= 1 << 32, case
            assert signs[cycle] == (expected < 0), case
        else:
            assert results[cycle] == expected, case
