import random

import pytest

from systolica_hdl.isa import Fault, Link, Receive, Send, latency
from systolica_hdl.links.engines import ReceiveEngine, SendEngine
from tests.support import neighbours
from tests.support.bench import SMALL, Bench, number, operands

FIRST_WORD_SENT_CYCLES = latency.MESSAGE_START_CYCLES + latency.SEND_WORD_CYCLES
SEND_RETIRE_CYCLES, RECEIVE_RETIRE_CYCLES = 1, 2

CONFIG = SMALL.updated({"links": True})
WIDTH = CONFIG.link_bytes
BUFFER = random.Random(0).randbytes(CONFIG.buffer_bytes)
MESSAGES = [
    {"link": Link.EAST, "address": 3, "size": 300},
    {"link": Link.NORTH, "address": 1023, "size": 1},
    {"link": Link.WEST, "address": 400, "size": 16},
    {"link": Link.SOUTH, "address": 500, "size": 9},
    {"link": Link.EAST, "address": 600, "size": 7},
]


def words_for(link, messages):
    parts = [BUFFER[m["address"] :][: m["size"]] for m in messages if m["link"] == link]
    return [number(part[k : k + WIDTH]) for part in parts for k in range(0, len(part), WIDTH)]


def start(engine, kind, messages):
    bench = Bench(engine)
    bench.send(engine.control.issue, [operands(kind(**each), CONFIG) for each in messages])
    return bench, bench.pulses(engine.control.retired), bench.pulses(engine.control.fault.cause)


@pytest.mark.parametrize(("buffer_stall", "port_stall"), [(0, 0), (0.6, 0), (0, 0.8)])
def test_send_fills_its_last_word_with_zeros(buffer_stall, port_stall):
    bench, retired, faults = start(engine := SendEngine(CONFIG), Send, MESSAGES)
    neighbours.buffer_reads(bench, engine.buffer, BUFFER, stall=buffer_stall)
    sent = [bench.receive(port, stall=port_stall) for port in engine.ports]
    bench.run(until=lambda: len(retired) == len(MESSAGES))
    assert sent == [words_for(link, MESSAGES) for link in Link]
    assert len(retired) == len(MESSAGES) and not faults
    assert retired.cycles[0] == sent[Link.EAST].cycles[37] + SEND_RETIRE_CYCLES
    if not buffer_stall + port_stall:
        assert sent[Link.EAST].cycles[:38] == [FIRST_WORD_SENT_CYCLES + k for k in range(38)]


@pytest.mark.parametrize(("buffer_stall", "port_stall"), [(0, 0), (0.6, 0), (0.3, 0.5)])
def test_receive_writes_only_its_own_bytes(buffer_stall, port_stall):
    bench, retired, faults = start(engine := ReceiveEngine(CONFIG), Receive, MESSAGES)
    found, expected = (bytearray(b"\xa5" * len(BUFFER)) for _ in range(2))
    neighbours.buffer_writes(bench, engine.buffer, found, stall=buffer_stall)
    taken = [
        bench.send(engine.ports[link], words_for(link, MESSAGES), stall=port_stall) for link in Link
    ]
    bench.run(until=lambda: len(retired) == len(MESSAGES))
    for message in MESSAGES:
        place = slice(message["address"], message["address"] + message["size"])
        expected[place] = BUFFER[place]
    assert found == expected
    assert len(retired) == len(MESSAGES) and not faults
    if not buffer_stall + port_stall:
        assert taken[Link.EAST].cycles[:38] == [latency.MESSAGE_START_CYCLES + k for k in range(38)]
        assert retired.cycles[0] == taken[Link.EAST].cycles[37] + RECEIVE_RETIRE_CYCLES


@pytest.mark.parametrize(("block", "kind"), [(SendEngine, Send), (ReceiveEngine, Receive)])
@pytest.mark.parametrize(
    ("message", "dead", "causes"),
    [
        ({"address": 1020, "size": 5}, 0, {Fault.BUFFER_ADDRESS}),
        ({"address": -1}, 0, {Fault.BUFFER_ADDRESS}),
        ({"link": Link.WEST}, 1 << Link.WEST, {Fault.WEST_LINK}),
        ({"link": Link.WEST}, 0b1111 ^ 1 << Link.WEST, set()),
    ],
)
def test_faults(block, kind, message, dead, causes):
    bench, retired, faults = start(engine := block(CONFIG), kind, [message])
    bench.drive(engine.dead, [dead])
    if kind is Send:
        neighbours.buffer_reads(bench, engine.buffer, BUFFER)
    bench.run(20)
    assert (set(faults), retired) == (causes, [])


def test_words_that_have_arrived_are_received_from_a_dead_link():
    message = {"link": Link.WEST, "address": 0, "size": 3 * WIDTH}
    bench, retired, faults = start(engine := ReceiveEngine(CONFIG), Receive, [message])
    bench.drive(engine.dead, [1 << Link.WEST])
    neighbours.buffer_writes(bench, engine.buffer, bytearray(len(BUFFER)))
    bench.send(engine.ports[Link.WEST], words_for(Link.WEST, [message]))
    bench.run(20)
    assert (len(retired), faults) == (1, [])
