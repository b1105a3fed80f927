"""The loop buffer and program counter of a chip that has branches."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..interfaces.engine import FAULT
from ..interfaces.memory import CODE_SIZE_BITS
from ..isa import LOOP_WORDS, WORD_BYTES, Branch, Fault
from ..isa.words import PC_BITS, SCALAR_FIELDS, WORD_FIELDS, Opcode
from ..parts.block import Block
from ..parts.pipeline import registered, wire
from ..parts.ram import Ram
from ..parts.streams import fires, stream_of
from .fetch import FETCHED

WORD_WITH_PC = data.StructLayout(
    {"word": 8 * WORD_BYTES, "pc": PC_BITS, "cause": FAULT["cause"].shape}
)
"""A word with its program counter. A nonzero `cause` is a fault at this word."""

_JUMP = signed(SCALAR_FIELDS[Branch]["jump"])


class LoopBuffer(Block):
    """Offers words in execution order, one a cycle, while instruction fetch reads straight ahead.

    It keeps the last `LOOP_WORDS` fetched words in a ring buffer. After a branch it stalls until
    `resume`. If the branch is `taken`, it continues in the next cycle at `jump` words from the
    branch. A backward jump replays words from the ring, and a forward one discards fetched words,
    one a cycle. `reachable` says whether the `jump` of a cycle ago stays inside the code and the
    ring.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "fetched": In(stream_of(FETCHED)),
                "code_bytes": In(CODE_SIZE_BITS),
                "words": Out(stream_of(WORD_WITH_PC)),
                "jump": In(_JUMP),
                "reachable": Out(1),
                "resume": In(1),
                "taken": In(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.ring = ring = Ram(rows=LOOP_WORDS, word_bits=FETCHED.size)
        pc = Signal(PC_BITS + 1)
        fetch_lead = Signal(signed(_JUMP.width + 1))  # how many words fetch is ahead of `pc`
        paused = Signal()
        code_words = self.code_bytes[WORD_BYTES.bit_length() - 1 :]
        end = Signal.like(pc, init=1 << PC_BITS)
        m.d.sync += end.eq(Mux(code_words[PC_BITS:].any(), 1 << PC_BITS, code_words))

        skipping, from_fetch = fetch_lead < 0, wire(m, fetch_lead == 0)
        past_end = wire(m, pc == end)
        word = FETCHED(wire(m, Mux(from_fetch, self.fetched.payload.as_value(), ring.read_data)))
        out = self.words.payload
        m.d.comb += [
            self.words.valid.eq(
                ~paused & ~skipping & (~from_fetch | self.fetched.valid | past_end)
            ),
            self.fetched.ready.eq(skipping | from_fetch & ~paused & self.words.ready),
            out.word.eq(word.word),
            out.pc.eq(pc),
            out.cause.eq(Mux(past_end, Fault.CODE_ADDRESS, Mux(word.error, Fault.BUS_ERROR, 0))),
        ]

        # `pc` is already one past the branch.
        jump_distance = registered(m, self.jump - 1)
        target = pc + self.jump - 1
        m.d.sync += self.reachable.eq(
            (target >= 0) & (target < end) & (fetch_lead - self.jump < LOOP_WORDS)
        )
        step = wire(m, Mux(self.resume & self.taken, jump_distance, fires(self.words) & ~past_end))
        m.d.sync += [pc.eq(pc + step), fetch_lead.eq(fetch_lead + fires(self.fetched) - step)]
        with m.If(fires(self.words) | self.resume):
            opcode = word.word[: WORD_FIELDS["opcode"]]
            m.d.sync += paused.eq(~self.resume & (opcode == Opcode.BRANCH))

        with m.If(fires(self.fetched)):
            m.d.sync += ring.write_row.eq(ring.write_row + 1)
        m.d.comb += [
            ring.write_enable.eq(fires(self.fetched)),
            ring.write_data.eq(self.fetched.payload),
            ring.read_enable.eq(1),
            ring.read_row.eq(pc + step),
        ]
        return m
