import random

import pytest
from amaranth import Cat, Module
from amaranth.lib.wiring import connect

from systolica_hdl.axi.register_file import RegisterFile
from systolica_hdl.boards.bridge import Bridge
from systolica_hdl.boards.memory import BoardMemory
from systolica_hdl.boards.protocol import ESCAPE, FLAG, MAX_WRITE_BYTES, Operation, Status
from systolica_hdl.config import Config
from systolica_hdl.registers import REGISTERS
from systolica_sim.board.link import frame, header, unframe
from tests.support.bench import Bench

SIZE = 64
DONE, REFUSED = bytes([Status.DONE]), bytes([Status.REFUSED])
COMMAND = REGISTERS["command"].offset


def request(sequence, operation, address=0, argument=0, data=b""):
    return frame(header(sequence, operation, address, argument) + data)


def converse(*transmissions, on_damage=None):
    """Send each after the last one's reply, if any. Returns the replies, and `command`'s values."""
    m = Module()
    m.submodules.bridge = bridge = Bridge(memory_bytes=SIZE)
    m.submodules.memory = memory = BoardMemory(size_bytes=SIZE, width_bytes=8)
    m.submodules.registers = registers = RegisterFile(Config())
    connect(m, bridge.memory, memory.host)
    connect(m, bridge.registers, registers.axi)
    m.d.comb += registers.values.magic.eq(0x7E7D5E01)
    bench, over = Bench(m), []
    line = bench.receive(bridge.o, stall=0.3)
    bench.watch(bridge.damaged, when=bridge.damaged, then=on_damage)
    commands = bench.watch(registers.data, when=registers.written.command)

    @bench.spawn
    async def host(ctx):
        for transmission in transmissions:
            for byte in transmission:
                ctx.set(Cat(bridge.i.payload, bridge.i.valid), 0x100 | byte)
                await ctx.tick()
                ctx.set(bridge.i.valid, 0)
                await ctx.tick().repeat(3)
            await ctx.tick()
            await ctx.tick().until(~bridge.serving)
        over.append(True)

    bench.run(80, until=lambda: over)
    return [unframe(body) for body in bytes(line).split(bytes([FLAG])) if body], commands


def test_memory_is_written_cleared_and_read_at_any_byte():
    data = bytes([FLAG, ESCAPE, 0x5E, ESCAPE, 0x5D]) + random.Random(0).randbytes(14)
    replies, _ = converse(
        request(FLAG, Operation.WRITE_MEMORY, 5, len(data), data),
        request(2, Operation.CLEAR_MEMORY, 14, 3),
        request(3, Operation.READ_MEMORY, 4, len(data) + 2),
        request(4, Operation.READ_MEMORY, 0, 0),
        request(5, Operation.MEMORY_SIZE),
    )
    assert replies == [
        bytes([FLAG, Operation.WRITE_MEMORY]) + DONE,
        bytes([2, Operation.CLEAR_MEMORY]) + DONE,
        bytes([3, Operation.READ_MEMORY, 0, *data[:9], 0, 0, 0, *data[12:], 0]) + DONE,
        bytes([4, Operation.READ_MEMORY]) + DONE,
        bytes([5, Operation.MEMORY_SIZE, SIZE, 0, 0, 0]) + DONE,
    ]


def test_a_repeated_register_write_is_answered_but_not_done():
    start, refused = request(0, Operation.WRITE_REGISTER, COMMAND, 1), request(3, 2, 0x3C)
    replies, commands = converse(
        *(start, start),
        request(1, Operation.WRITE_REGISTER, COMMAND, 0x80000001),
        request(2, Operation.READ_REGISTER, REGISTERS["magic"].offset),
        *(refused, refused),
    )
    assert [reply[2:] for reply in replies] == [DONE] * 3 + [b"\x01^}~" + DONE] + [REFUSED] * 2
    assert commands == [1, 0x80000001]


def test_what_does_not_exist_is_refused_and_does_not_wrap():
    replies, commands = converse(
        request(1, 99),
        request(2, Operation.READ_REGISTER, 0x3C),
        request(3, Operation.WRITE_REGISTER, 0x1000 + COMMAND, 1),
        request(4, Operation.WRITE_MEMORY, SIZE - 1, 2, b"ab"),
        request(5, Operation.WRITE_MEMORY, 0xFFFFFFFF, 2, b"cd"),
        request(6, Operation.READ_MEMORY, 0, 1),
    )
    assert [reply[-1:] for reply in replies[:5]] == [REFUSED] * 5
    assert replies[5][2:] == b"\0" + DONE and commands == []


@pytest.mark.parametrize(
    "change",
    [lambda b: [b ^ 1], lambda b: [], lambda b: [FLAG], lambda b: [ESCAPE], lambda b: [b, 0x11]],
    ids=["flipped", "dropped", "flag", "escape", "inserted"],
)
def test_damage_anywhere_changes_nothing_and_the_next_request_is_served(change):
    write = request(1, Operation.WRITE_REGISTER, COMMAND, 1)
    damaged = [write[:k] + bytes(change(write[k])) + write[k + 1 :] for k in range(1, 15)]
    replies, commands = converse(*damaged, request(2, Operation.WRITE_REGISTER, COMMAND, 2))
    assert replies == [bytes([2, Operation.WRITE_REGISTER]) + DONE] and commands == [2]


def test_malformed_requests_get_no_reply():
    too_long = MAX_WRITE_BYTES + 1
    replies, _ = converse(
        frame(b"\x01"),
        request(2, Operation.WRITE_MEMORY, 0, 3, b"ab"),
        request(3, Operation.READ_MEMORY, 0, 1, b"a"),
        request(4, Operation.WRITE_MEMORY, 0, too_long, bytes(too_long)),
        request(5, Operation.MEMORY_SIZE),
    )
    assert [reply[0] for reply in replies] == [5]


def test_a_request_that_begins_during_another_is_ignored():
    write = request(2, Operation.WRITE_REGISTER, COMMAND, 1)
    replies, commands = converse(request(1, Operation.CLEAR_MEMORY, 0, 2) + write)
    assert [reply[0] for reply in replies] == [1] and commands == []


def test_only_a_frame_that_is_thrown_away_is_reported():
    sound, pulses = request(1, Operation.MEMORY_SIZE), []
    converse(sound, frame(b"\x01"), sound, on_damage=lambda *_: pulses.append(1))
    assert pulses == [1]
