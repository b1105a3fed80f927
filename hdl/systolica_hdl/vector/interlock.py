"""The hazard check that lets an `activate` start while earlier ones are still in the lanes."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..isa.latency import VECTOR_DRAINING_INSTRUCTIONS
from ..parts.block import Block
from ..parts.pipeline import registered, wire
from ..parts.streams import flow
from .elements import last_byte
from .writeback import stored_layout, target_layout


def read_layout(config: Config) -> data.StructLayout:
    """A beat of the buffer or an accumulator row, and whether its instruction uses the table."""
    return data.StructLayout(
        {"address": signed(config.address_bits), "from_buffer": 1, "looks_up": 1}
    )


class Interlock(Block):
    """Holds back a read that may need a result which an earlier instruction has not yet stored.

    The pipeline is in order, so reading too early is its only hazard. From each `target`, this
    block learns the range of addresses that an instruction writes. `blocked` says, a cycle after
    `read`, that it touches the range of an instruction that is not `done`. If the oldest of them
    writes at rising addresses, the part that is already `stored` no longer counts. So an
    instruction can follow the one that it depends on vector by vector.

    `release` frees the operands for the next instruction. It comes a cycle after `fetched`, or
    once fewer than 3 earlier instructions remain.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "target": In(flow(target_layout(config))),
                "fetched": In(1),
                "release": Out(1),
                "stored": In(flow(stored_layout(config))),
                "done": In(1),
                "read": In(flow(read_layout(config))),
                "blocked": Out(1),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # The ranges of earlier instructions, the newest first, and a bit for each that is not done.
        ranges = []
        newer = self._measure_range(m)
        for k in range(VECTOR_DRAINING_INSTRUCTIONS):
            ranges.append(Signal.like(newer, name=f"range{k}", reset_less=True))
            with m.If(self.release):
                m.d.sync += ranges[k].eq(newer)
            newer = ranges[k]
        draining = Signal(len(ranges))
        with m.If(self.release != self.done):
            m.d.sync += draining.eq(Mux(self.release, Cat(1, draining), draining[1:]))
        all_fetched = Signal()
        m.d.sync += all_fetched.eq(self.fetched | all_fetched & ~self.release)
        m.d.comb += self.release.eq(all_fetched & ~draining[-1])

        oldest = wire(m, draining & ~Cat(draining[1:], 0))
        is_stored = self._is_stored(m)
        all_stored = wire(m, self.done | self.stored.valid & self.stored.payload.final)
        unfinished = wire(m, draining & ~Mux(all_stored, oldest, 0))
        conflicts = Cat(
            unfinished[k] & self._touches(written, oldest[k] & written.rising & is_stored)
            for k, written in enumerate(ranges)
        )
        m.d.sync += self.blocked.eq(self.read.valid & conflicts.any())
        return m

    def _measure_range(self, m: Module) -> Any:
        """The addresses from which a read would touch a result of the current instruction."""
        address, target = signed(self._config.address_bits), self.target.payload
        span = Mux(target.to_buffer, last_byte(target.last_lane, target.size), 0)
        valid = registered(m, self.target.valid, reset=True)
        first = registered(m, target.address.as_signed())
        last = registered(m, (target.address + span)[: address.width].as_signed())

        lowest = Signal(address, reset_less=True)
        highest = Signal(address, reset_less=True)
        rising = Signal(reset_less=True)
        empty = Signal(init=1)
        with m.If(valid):
            m.d.sync += [empty.eq(0), rising.eq(empty | rising & (first > highest))]
            with m.If(empty | (first < lowest)):
                m.d.sync += lowest.eq(first)
            with m.If(empty | (last > highest)):
                m.d.sync += highest.eq(last)
        with m.If(self.release):
            m.d.sync += empty.eq(1)

        flags = dict.fromkeys(("rising", "to_buffer", "to_accumulators"), 1)
        written: Any = Signal(data.StructLayout({"low": address, "high": address, **flags}))
        m.d.comb += [
            # A beat that starts just below the results still reaches into them.
            written.low.eq(lowest - Mux(target.to_buffer, self._config.row_bytes - 1, 0)),
            written.high.eq(highest),
            written.rising.eq(rising),
            written.to_buffer.eq(target.to_buffer),
            written.to_accumulators.eq(target.to_accumulators),
        ]
        return written

    def _is_stored(self, m: Module) -> Value:
        """Whether `read` ends no later than the oldest instruction's latest write, up to now."""
        stored = self.stored.payload
        has_stored = Signal()
        m.d.sync += has_stored.eq(self.stored.valid | has_stored & ~self.done)
        last_start = wire(m, stored.address - stored.unused_bytes)
        earlier_start = registered(m, last_start, enable=self.stored.valid)
        address = self.read.payload.address
        is_stored = wire(
            m, has_stored & (address <= earlier_start) | self.stored.valid & (address <= last_start)
        )
        return is_stored

    def _touches(self, written: Any, is_stored: Value) -> Value:
        read = self.read.payload
        same_memory = Mux(read.from_buffer, written.to_buffer, written.to_accumulators)
        inside = (written.low <= read.address) & (read.address <= written.high)
        to_table = ~written.to_buffer & ~written.to_accumulators
        return same_memory & inside & ~is_stored | to_table & read.looks_up
