import random

import pytest

from systolica_hdl.control.fetch import InstructionFetch
from systolica_hdl.isa import latency
from tests.support.bench import SMALL, Bench, number
from tests.support.neighbours import memory_reads

AHEAD_BEATS = 64

BASE = 4056
MEMORY = random.Random(0).randbytes(BASE + 8 * 150)


def run(count, stall=0, start=0):
    fetch = InstructionFetch(SMALL)
    bench = Bench(fetch)
    bench.drive(fetch.code, [{"base": BASE, "size": 8 * count}])
    requests, beats = memory_reads(bench, fetch.memory, MEMORY, stall=stall)
    words = bench.receive(fetch.words, stall=stall, start=start)
    bench.run(until=lambda: len(words) == count)
    assert [(word.word, word.error) for word in words] == [
        (number(MEMORY[BASE + 8 * k :][:8]), k >= 150) for k in range(count)
    ]
    return requests, beats, words


@pytest.mark.parametrize("count", [0, 1, 5, 6, 153])
def test_exactly_the_window_is_read_and_errors_travel_with_words(count):
    assert len(run(count, stall=0.5)[1]) == count


def test_a_word_a_cycle():
    requests, beats, words = run(150)
    assert requests.cycles[0] == latency.FETCH_FIRST_REQUEST_CYCLES
    assert words.cycles == [cycle + latency.FETCH_WORD_CYCLES for cycle in beats.cycles]
    assert set(words.gaps()) == {1}


def test_it_stays_a_bounded_way_ahead():
    _, beats, _ = run(150, start=150)
    assert AHEAD_BEATS - 16 < sum(cycle < 150 for cycle in beats.cycles) <= AHEAD_BEATS
