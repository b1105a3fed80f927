import itertools

import pytest

from systolica_hdl.isa import INT32_MAX, INT32_MIN, Function, Reduction, Rounding, Term, latency
from systolica_hdl.vector.lane import Lane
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
    """Each formula gets 12 elements, as fast as its slots load, in reductions of 4."""
    lane = Lane(float_rounding=float_rounding, **options)
    bench, delay = Bench(lane), latency.lane_cycles(float_rounding)
    looks_up = any(formula.get("function") == Function.LOOKUP for formula in formulas)
    entries = [{"valid": 1, "entry": k, "data": entry} for k, entry in enumerate(TABLE)] * looks_up
    bench.drive(lane.table_write, [*entries, 0])
    steps, expected, restarts = [(0, 0, 0)] * len(entries), {}, []
    for changes in formulas:
        formula = PLAIN | changes
        term = formula.pop("term", Term.NONE)
        formula["from_second"] = 1 << term
        slots = ["bias"] * formula.get("channel_bias", 0) + ["second"] * (term != Term.NONE)
        slots += ["multiplier", "shift"] * formula.get("channel_scale", 0) + ["source"]
        for k in range(12):
            words = {slot: draw(bench.random) for slot in slots}
            steps += [(formula, {slot: 1}, word) for slot, word in words.items()]
            value = evaluate(**formula | words | {term.name.lower(): words.get("second")})
            if formula["reduction"] and k % 4:
                total = expected[max(expected)]
                summing = formula["reduction"] == Reduction.SUM
                value = wrap(total + value) if summing else max(total, value)
            else:
                restarts.append(len(steps) - 1 + delay)
            expected[len(steps) - 1 + delay] = value
        steps += [(formula, 0, 0)] * delay
    ports = lane.formula, lane.load, lane.word
    for port, values in zip(ports, zip(*steps, strict=True), strict=True):
        bench.drive(port, values)
    bench.pulse(lane.arriving, *(cycle - 1 for cycle in expected))
    bench.pulse(lane.restart, *(cycle - 1 for cycle in restarts))
    results = bench.watch(lane.result)
    bench.run(len(steps) + 2)
    assert {cycle: results[cycle] for cycle in expected} == expected
    assert results[-1] == expected[max(expected)]


@pytest.mark.parametrize("float_rounding", [False, True])
def test_every_term_from_every_place(float_rounding):
    rounding = Rounding.FLOAT if float_rounding else Rounding.DOUBLE
    base = {"bias": 77, "multiplier": -1518500250, "shift": 33, "offset": -5, "rounding": rounding}
    places = [{}, {"channel_bias": 1}, {"channel_bias": 1, "channel_scale": 1}]
    formulas = [base | {"term": term} | place for term, place in itertools.product(Term, places)]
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
