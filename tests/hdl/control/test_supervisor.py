import pytest

from systolica_hdl.control.supervisor import Supervisor
from systolica_hdl.isa import Fault, latency
from tests.support.bench import Bench


@pytest.mark.parametrize("idle_from", [0, 20])
@pytest.mark.parametrize(
    ("port", "value", "ending"),
    [
        ("halted", 1, (1, Fault.NONE, 7)),
        ("stop", 1, (0, Fault.NONE, 7)),
        ("fault", {"cause": Fault.TILE_SHAPE, "pc": 3}, (0, Fault.TILE_SHAPE, 3)),
    ],
)
def test_a_run_ends_once_the_bus_is_idle(port, value, ending, idle_from):
    block = Supervisor()
    bench = Bench(block)
    bench.pulse(block.start, 2, 5, 12, 30)  # the middle two find it busy
    bench.pulse(getattr(block, port), 10, value=value)
    bench.drive(block.bus_idle, [1], start=idle_from)
    bench.drive(block.pc, [7])
    running, busy = bench.pulses(~block.core_reset), bench.pulses(block.busy)
    done, starting = bench.pulses(block.done), bench.pulses(block.starting)
    finished, outcome = bench.watch(block.finished), bench.watch(block.outcome)
    bench.run(35)
    end = max(10 + latency.DONE_CYCLES, idle_from + 1)
    assert (starting.cycles, done.cycles) == ([2, 30], [end])
    assert running.cycles[:9] == [*range(3, 11), 31]
    assert busy.cycles[: end - 2] == [*range(3, end), 31]
    assert (finished[30], outcome[30].cause, outcome[30].pc) == ending
    assert (finished[31], outcome[31].cause) == (0, Fault.NONE)


def test_a_stop_wins_over_a_start_in_the_same_cycle():
    bench = Bench(block := Supervisor())
    bench.pulse(block.start, 2, 6)
    bench.pulse(block.stop, 2)
    busy = bench.pulses(block.busy)
    bench.run(9)
    assert busy.cycles == [7, 8]
