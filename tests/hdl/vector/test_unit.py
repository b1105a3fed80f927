"""The vector unit, with the fetch and the writeback inside it."""

import random
from dataclasses import replace

import numpy as np
import pytest

from systolica_hdl.isa import (
    Activate,
    Channels,
    Element,
    Fault,
    Function,
    Reduction,
    Rounding,
    Space,
    Term,
    Vectors,
    latency,
)
from systolica_hdl.vector.unit import VectorUnit
from tests.support import neighbours
from tests.support.arithmetic import scaled
from tests.support.bench import SMALL, Bench, operands

N = SMALL.array_size
INTEGERS = [element for element in Element if element <= Element.INT32]
DTYPES = dict(zip(INTEGERS, map(np.dtype, ["i1", "u1", "<i2", "<u2", "<i4"]), strict=True))
BUFFER = np.random.default_rng(0).bytes(SMALL.buffer_bytes)
ROWS = np.random.default_rng(1).integers(-(2**31), 2**31, (SMALL.accumulator_rows, N), np.int32)


def run(ops, config=SMALL, stall=0, write_stall=0):
    unit = VectorUnit(config)
    bench, buffer, rows = Bench(unit), bytearray(BUFFER), ROWS.copy()

    def write_row(_, write):
        for lane in range(N):
            if write.lanes >> lane & 1:
                rows[write.row, lane] = write.data[lane]

    port = unit.accumulators
    neighbours.buffer_reads(bench, unit.read, buffer, stall=stall)
    neighbours.buffer_writes(bench, unit.write, buffer, stall=stall or write_stall)
    neighbours.answer(bench, port.read, port.data, lambda row: rows[row].tolist(), stall=stall)
    bench.receive(port.write, stall=stall, then=write_row)
    bench.send(unit.control.issue, [operands(op, config) for op in ops])
    retired, active = bench.pulses(unit.control.retired), bench.pulses(unit.active)
    faults = bench.pulses(unit.control.fault.cause)
    bench.run(5, until=lambda: len(retired) == len(ops))
    assert not faults
    return buffer, rows, retired, active


def in_rows(address, **options):
    return Vectors(space=Space.ACCUMULATORS, address=address, strides=(1,), **options)


def stored(address, count, element=Element.INT8):
    return np.frombuffer(BUFFER, DTYPES[element], count, address).astype(np.int64)


@pytest.mark.parametrize(
    ("stall", "keys"), [(0, {}), (0.6, {"vector_overlap": False}), (0.3, {"lane_sharing": 2})]
)
def test_each_kind_of_work(stall, keys):
    ops, buffer, rows = [], bytearray(BUFFER), ROWS.copy()

    def expect(address, values, element=Element.INT8):
        data = np.asarray(values).astype(DTYPES[element]).tobytes()
        buffer[address : address + len(data)] = data

    # Every element type in and out, 7 lanes at odd addresses.
    for element in INTEGERS:
        at = Vectors(address=1, element=element, group_stride=N * element.bytes)
        ops.append(Activate(source=at, result=replace(at, address=501 + 30 * element), width=7))
        expect(501 + 30 * element, stored(1, 7, element), element)
        ops.append(Activate(source=at, result=in_rows(40 + element), width=3))
        rows[40 + element, :3] = stored(1, 3, element)

    # Requantization by channel, of more rows than can be in flight.
    result = Vectors(address=700, element=Element.INT16, strides=(2 * N,))
    channels = {"channels": Channels.ALL, "channel_address": 51, "rounding": Rounding.DOUBLE}
    ops.append(Activate(source=in_rows(0), result=result, width=N, counts=(40,), **channels))
    bias, multiplier = stored(51, 2 * N, Element.INT32).reshape(2, N)
    biased, shift = (ROWS[:40] + bias).astype(np.int32), stored(51 + 8 * N, N) % 64
    exact = np.frompyfunc(scaled, 4, 1)(biased, multiplier, shift, Rounding.DOUBLE)
    expect(700, exact.clip(-(2**31), 2**31 - 1).astype(np.int64), Element.INT16)

    # Reductions over the inner loop, with a broadcast factor.
    source, second = Vectors(strides=(N, 3 * N)), Vectors(broadcast=True, address=9, strides=(1, 3))
    products = (stored(0, 6 * N).reshape(6, N) * stored(9, 6)[:, None]).reshape(2, 3, N)
    for row, reduction, combine in [(50, Reduction.SUM, np.sum), (52, Reduction.MAX, np.max)]:
        result = replace(in_rows(row), strides=(0, 1))
        loops = {"counts": (3, 2), "width": N, "reduction": reduction, "term": Term.MULTIPLIER}
        ops.append(Activate(source=source, second=second, result=result, **loops))
        rows[row : row + 2] = combine(products, axis=1)

    # Eight entries of the table, used by the very next instruction.
    table = Vectors(space=Space.TABLE, strides=(1,))
    ops.append(Activate(source=in_rows(0), result=table, counts=(8,)))
    lookup = {"function": Function.LOOKUP, "shift": 5, "offset": 4}
    ops.append(Activate(result=in_rows(60), width=N, **lookup))
    rows[60] = ROWS[(stored(0, N) >> 5) + 4, 0]

    found_buffer, found_rows, _, _ = run(ops, SMALL.updated(keys), stall=stall)
    assert found_buffer == buffer
    np.testing.assert_array_equal(found_rows, rows)


@pytest.mark.parametrize("sharing", [0, 2])
def test_short_biases(sharing):
    rows = in_rows(0, group_stride=1)
    op = Activate(source=rows, width=2 * N, channel_address=51, short_biases=True)
    ops = [
        replace(op, result=replace(rows, address=10), channels=Channels.BIAS),
        replace(op, result=replace(rows, address=12), channels=Channels.ALL),
    ]
    _, found, _, _ = run(ops, SMALL.updated({"lane_sharing": sharing}))
    biases = stored(51, 2 * N, Element.INT16).reshape(2, N)
    np.testing.assert_array_equal(found[10:12], (ROWS[:2] + biases).astype(np.int32))
    for group, block in enumerate((51, 51 + 7 * N)):
        biased = (ROWS[group] + stored(block, N, Element.INT16)).astype(np.int32).astype(np.int64)
        product = biased * stored(block + 2 * N, N, Element.INT32)
        expected = (product >> stored(block + 6 * N, N) % 64).clip(-(2**31), 2**31 - 1)
        np.testing.assert_array_equal(found[12 + group], expected)


@pytest.mark.parametrize("floats", [False, True])
def test_each_further_beat_adds_a_cycle(floats):
    one = Activate(source=in_rows(0), result=Vectors(address=500), width=N)
    two_beats = Vectors(element=Element.INT32)
    ops = [one, replace(one, counts=(60,)), replace(one, source=two_beats, counts=(10,))]
    config = replace(SMALL, float_requantization=floats, vector_overlap=False)
    _, _, retired, active = run(ops, config)
    delay = latency.vector_retire_cycles(config)
    assert (active.cycles[0], retired.cycles[0]) == (latency.VECTOR_FIRST_OPERAND_CYCLES, delay)
    assert retired.gaps() == [delay + 60, delay + 20]


def copy(source, result, rows, step=1):
    """Add 1 to accumulator rows."""
    source, result = (replace(in_rows(row), strides=(step,)) for row in (source, result))
    return Activate(source=source, result=result, width=N, counts=(rows,), bias=1)


def test_independent_instructions_follow_each_other_after_a_gap():
    _, _, retired, _ = run([copy(0, 10, 4), copy(0, 20, 3), copy(0, 30, 9), copy(0, 10, 2)])
    assert retired.cycles[0] == latency.vector_retire_cycles(SMALL) + 3
    assert retired.gaps() == [latency.VECTOR_GAP_CYCLES + beats for beats in (3, 9, 2)]


def test_only_float_rounding_takes_its_detour():
    as_float = replace(copy(0, 10, 2), rounding=Rounding.FLOAT, shift=8, low=-5)
    _, rows, retired, _ = run([as_float, replace(copy(0, 20, 2), offset=3), as_float])
    np.testing.assert_array_equal(rows[10:12], np.rint((ROWS[:2] + 1).astype("f4") / 256).clip(-5))
    np.testing.assert_array_equal(rows[20:22], ROWS[:2] + 4)
    assert retired.cycles[0] == latency.vector_retire_cycles(SMALL, rounds_as_float=True) + 1
    gap, detour = latency.VECTOR_GAP_CYCLES + 2, latency.FLOAT_DETOUR_CYCLES
    assert retired.gaps() == [gap - detour, gap + detour]


def test_a_dependent_instruction_follows_rising_results_row_by_row():
    _, rows, retired, _ = run([copy(0, 10, 8), copy(10, 20, 8), copy(20, 20, 8)])
    np.testing.assert_array_equal(rows[20:28], ROWS[:8] + 3)
    assert retired.gaps() == [latency.dependent_vector_cycles(SMALL)] * 2


def test_it_waits_for_all_of_the_results_if_they_do_not_rise():
    _, rows, retired, _ = run([copy(7, 17, 8, step=-1), copy(17, 27, 8, step=-1)])
    np.testing.assert_array_equal(rows[20:28], ROWS[:8] + 2)
    assert retired.gaps() == [latency.dependent_vector_cycles(SMALL) + 7]


def random_instruction(rng):
    """One that works on a few dozen bytes or rows, so that most depend on the ones before."""
    width, counts = rng.randint(1, 2 * N), (rng.randint(1, 3), rng.randint(1, 2))

    def vectors(half):
        if rng.random() < 0.4:
            strides = rng.choices([-1, 0, 1, 1, 2], k=2)
            at = {"address": 32 * half + rng.randint(8, 12), "group_stride": rng.randint(0, 3)}
            return Vectors(space=Space.ACCUMULATORS, strides=strides, **at)
        element = rng.choice(INTEGERS)
        strides = [rng.choice([-9, 3, N * element.bytes, 20]) for _ in counts]
        at = {"address": 400 * half + rng.randint(50, 90), "group_stride": rng.choice([1, 16, 40])}
        return Vectors(element=element, strides=strides, **at)

    half = rng.randrange(2)
    return Activate(
        source=vectors(half),
        second=vectors(half),
        result=vectors(1 - half),
        width=width,
        counts=counts,
        bias=rng.randrange(99),
        term=rng.choice(list(Term)),
        channels=rng.choice([Channels.NONE, Channels.BIAS]),
        channel_address=400 * half + rng.randint(30, 90),
        reduction=rng.choice([Reduction.NONE, *Reduction]),
    )


@pytest.mark.parametrize(("write_stall", "sharing"), [(0, 0), (0.7, 2)])
def test_overlap_and_shared_lanes_change_no_result(write_stall, sharing):
    rng = random.Random(sharing)
    ops = [random_instruction(rng) for _ in range(25)]
    buffer, rows, _, _ = run(ops, replace(SMALL, lane_sharing=sharing), write_stall=write_stall)
    expected_buffer, expected_rows, _, _ = run(ops, replace(SMALL, vector_overlap=False))
    assert buffer == expected_buffer
    np.testing.assert_array_equal(rows, expected_rows)


@pytest.mark.parametrize("over", [0, 1])
@pytest.mark.parametrize(("below_end", "group_stride"), [(N + 1, N), (N, -100)])
def test_each_group_is_checked_with_its_own_lanes(below_end, group_stride, over):
    """Either the whole first group, or the last one's single lane, ends at the buffer's end."""
    source = Vectors(address=SMALL.buffer_bytes - below_end + over, group_stride=group_stride)
    bench = Bench(unit := VectorUnit(SMALL))
    neighbours.buffer_reads(bench, unit.read, BUFFER)
    bench.send(unit.control.issue, [operands(Activate(source=source, width=N + 1))])
    faults = bench.pulses(unit.control.fault.cause)
    bench.run(20)
    assert faults == [Fault.BUFFER_ADDRESS] * over


def test_fetching_waits_for_results_that_cannot_be_written():
    result = Vectors(address=500, strides=(N,))
    op = Activate(source=in_rows(0), result=result, width=N, counts=(60,))
    buffer, *_ = run([op], write_stall=0.8)
    assert buffer[500 : 500 + 60 * N] == ROWS[:60].astype(np.int8).tobytes()
