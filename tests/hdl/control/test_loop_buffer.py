import pytest

from systolica_hdl.control.loop_buffer import LoopBuffer
from systolica_hdl.isa import Fault
from systolica_hdl.isa.words import Opcode
from tests.support.bench import Bench

RING_WORDS = 8


@pytest.fixture(autouse=True)
def small_ring(monkeypatch):
    monkeypatch.setattr("systolica_hdl.control.loop_buffer.LOOP_WORDS", RING_WORDS)


def run(length, branches, stall=0, errors=()):
    """The words that are offered, and whether each branch was in reach.

    `branches` has (pc, jump, taken) in the order of execution. One out of reach is not taken.
    """
    bench, reachable = Bench(block := LoopBuffer()), []
    opcodes = {pc: Opcode.BRANCH for pc, _, _ in branches}
    code = [opcodes.get(pc, Opcode.NOP) | pc << 16 for pc in range(length)]
    bench.drive(block.code_bytes, [8 * length])
    fetched = [{"word": word, "error": pc in errors} for pc, word in enumerate(code)]
    bench.send(block.fetched, fetched, stall=stall, start=2)
    words = bench.receive(block.words, stall=stall)

    @bench.spawn
    async def scalar_unit(ctx):
        for number, (_, jump, taken) in enumerate(branches):
            while sum(word.pc in opcodes for word in words) <= number:
                await ctx.tick()
            ctx.set(block.jump, jump)
            await ctx.tick().repeat(2)
            reachable.append(ctx.get(block.reachable))
            ctx.set(block.taken, taken and reachable[-1])
            ctx.set(block.resume, 1)
            await ctx.tick()
            ctx.set(block.resume, 0)

    bench.run(5, until=lambda: words and words[-1].cause == Fault.CODE_ADDRESS)
    assert {word.pc for word in words if word.cause == Fault.CODE_ADDRESS} == {length}
    inside = [word for word in words if word.cause != Fault.CODE_ADDRESS]
    assert [word.word for word in inside] == [code[word.pc] for word in inside]
    return inside, reachable


@pytest.mark.parametrize("stall", [0, 0.6])
def test_words_come_in_the_order_of_execution(stall):
    branches = [(4, -3, True), (4, -3, False), (6, 4, True), (11, -3, True), (11, 2, True)]
    words, reachable = run(15, branches, stall, errors={2, 7})
    assert all(reachable)
    assert [word.pc for word in words] == [*range(5), *range(1, 7), 10, 11, *range(8, 12), 13, 14]
    assert [word.pc for word in words if word.cause == Fault.BUS_ERROR] == [2, 2]


@pytest.mark.parametrize(
    ("pc", "furthest", "beyond"),
    [(3, -3, -4), (3, 8, 9), (10, 1 - RING_WORDS, -RING_WORDS)],
    ids=["first word", "last word", "oldest word of the ring"],
)
def test_a_jump_reaches_just_so_far(pc, furthest, beyond):
    _, reachable = run(12, [(pc, furthest, False)])
    assert reachable == [1]
    _, reachable = run(12, [(pc, beyond, False)])
    assert reachable == [0]
