import itertools

import pytest

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Function, Reduction, Rounding, latency
from systolica_hdl.vector.lane import TERMS, Lane
from tests.support.arithmetic import scaled
from tests.support.bench import Bench, draw, wrap

PLAIN = {"bias": 0, "multiplier": 1, "shift": 0, "offset": 0, "low": INT32_MIN, "high": INT32_MAX}
PLAIN |= {"rounding": Rounding.FLOOR, "function": Function.NONE, "reduction": Reduction.NONE}
TABLE = [wrap(0x9E3779B9 * k) for k in range(256)]


def evaluate(source, bias, multiplier, shift, offset, low, high, rounding, function, **_):
    value = scaled(wrap(source + bias), multiplier, shift % 64, rounding)
    value = min(max(value + offset, low), high)
    return [value, TABLE[value % 256], 32 - (value % 2**32).bit_length()][function]


def check(formulas, float_rounding=False, **options):
    """Each formula gets 12 elements, as fast as its words load, in reductions of 4. The next
    follows at once."""
    lane = Lane(float_rounding=float_rounding, **options)
    bench, delay = Bench(lane), latency.lane_cycles(float_rounding)
    looks_up = any(formula.get("function") == Function.LOOKUP for formula in formulas)
    entries = [{"valid": 1, "entry": k, "data": entry} for k, entry in enumerate(TABLE)] * looks_up
    bench.drive(lane.table_write, [*entries, 0])
    steps, expected = [(0, 0, 0)] * len(entries), {}
    for changes in formulas:
        formula = PLAIN | changes
        steps += [(0, {term: 1}, formula[term]) for term in TERMS]
        for k in range(12):
            words = {name: draw(bench.random) for name in (*formula.get("varying", ()), "source")}
            mode = {name: formula[name] for name in ("rounding", "function", "reduction")}
            mode["restart"] = not (formula["reduction"] and k % 4)
            steps += [(mode, {name: 1}, word) for name, word in words.items()]
            value = evaluate(**formula | words)
            if not mode["restart"]:
                total = expected[max(expected)]
                summing = formula["reduction"] == Reduction.SUM
                value = wrap(total + value) if summing else max(total, value)
            expected[len(steps) - 1 + delay] = value
    steps.append((0, 0, 0))
    for port, values in zip(
        (lane.mode, lane.load, lane.word), zip(*steps, strict=True), strict=True
    ):
        bench.drive(port, values)
    results = bench.watch(lane.result)
    bench.run(len(steps) + delay + 2)
    assert {cycle: results[cycle] for cycle in expected} == expected


@pytest.mark.parametrize("float_rounding", [False, True])
def test_any_term_may_change_with_each_element(float_rounding):
    base = {"bias": 77, "multiplier": -1518500250, "shift": 33, "offset": -5}
    roundings = itertools.cycle(list(Rounding)[: 4 if float_rounding else 3])
    varying = [(), *((term,) for term in TERMS), TERMS]
    formulas = [base | {"varying": terms, "rounding": next(roundings)} for terms in varying * 2]
    check(formulas, float_rounding)


def test_clamps_hold_however_far_the_product_is():
    check(
        [
            {"multiplier": multiplier, "offset": offset, "low": low, "high": high}
            for multiplier, offset in [(1, INT32_MAX), (2, INT32_MIN), (4, 0), (INT32_MIN, 9)]
            for low, high in [(-128, 127), (INT32_MIN, INT32_MAX), (5, -5)]
        ]
    )


def test_functions_and_reductions():
    check([{"function": f, "reduction": r} for f in range(Function.TO_INTEGER) for r in Reduction])


def test_a_lane_with_floats_still_reduces_integers():
    check([{"reduction": reduction} for reduction in Reduction], bfloat16=True)
