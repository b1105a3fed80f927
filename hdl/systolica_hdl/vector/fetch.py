"""The vector unit's front end: it walks the loops and fetches operands."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import TABLE_ENTRIES, Config
from ..control.issue import FAULT, operand_layout, report
from ..isa import VECTOR_LOOPS, Activate, Channels, Element, Fault, Reduction, Space, Term
from ..isa.words import PC_BITS
from ..matrix.accumulators import int32_lanes
from ..memory.buffer import READ_CYCLES, locate, location_layout, read_port
from ..parts.block import Block
from ..parts.nest import Cursor, Nest
from ..parts.pipeline import delayed, lanes_through, named, select, staged
from ..parts.streams import Skid, moves, stream_of
from .elements import INTEGERS, beats_of, last_byte, unpack
from .lane import OPERANDS, SLOTS
from .writeback import target_layout

_GROUP = VECTOR_LOOPS


class VectorFetch(Block):
    """Fetches an `activate`'s operands, one beat a cycle from the buffer or the accumulators.

    A group begins with its channel block, and each turn takes `second` and then `source`. When a
    vector is whole it shows on `words`, with its bit in `load`; the first does so 12 cycles after
    `start`. A turn that writes leaves its place in `target` beforehand, so a full `target`, like a
    busy memory, holds fetching back, and nothing after it ever needs to stall.
    """

    def __init__(self, config: Config) -> None:
        lanes = config.lanes
        super().__init__(
            {
                "op": In(operand_layout(Activate, config)),
                "start": In(1),
                "pc": In(PC_BITS),
                "fault": Out(FAULT),
                "buffer": Out(read_port(config)),
                "row": Out(stream_of(range(config.accumulator_rows))),
                "row_data": In(int32_lanes(lanes)),
                "target": Out(stream_of(target_layout(config))),
                "words": Out(int32_lanes(lanes)),
                "load": Out(SLOTS),
                "restart": Out(1),
                "writes": Out(1),
            }
        )
        self._config = config
        # A slot's beats come last to first, so the very last of a turn is always source's beat 0.
        self._beats = [
            (slot, beat)
            for slot, _ in SLOTS
            for beat in reversed(range(1 if slot == "shift" else beats_of(config, Element.INT32)))
        ]
        self._beat = data.StructLayout(
            {
                "slot": SLOTS,
                "index": range(Element.INT32.bytes),
                "from_buffer": 1,
                "restart": 1,
                "writes": 1,
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat, taken = self._request(m, self._walk(m))
        self._assemble(m, beat, taken)
        return m

    def _walk(self, m: Module) -> Any:
        op, lanes = self.op, self._config.lanes
        bits, address = lanes.bit_length() - 1, signed(self._config.address_bits)
        cursors = {
            name: Cursor(
                address,
                op[name].address,
                dict(enumerate([*op[name].strides, op[name].group_stride])),
            )
            for name in OPERANDS
        }
        block_bytes = staged(m, select((op.channels == c, c.block_bytes(lanes)) for c in Channels))
        cursors["block"] = Cursor(address, op.channel_address, {_GROUP: block_bytes})
        m.submodules.nest = nest = Nest([*op.counts, op.width[bits:]], **cursors)
        flags = dict.fromkeys(("opens_group", "restart", "writes", "final"), 1)
        layout = {**dict.fromkeys(cursors, address), "last_lane": range(lanes), **flags}
        turns = stream_of(data.StructLayout(layout)).create(path=("next_turn",))

        reducing = op.reduction != Reduction.NONE
        reduced = staged(m, Mux(reducing, lanes_through(op.reduced_loops, VECTOR_LOOPS), 0))
        now, turn = nest.o.payload, turns.payload
        m.d.comb += [
            nest.start.eq(self.start),
            turns.valid.eq(nest.o.valid),
            nest.o.ready.eq(turns.ready),
            *(turn[name].eq(now[name]) for name in (*cursors, "final")),
            turn.last_lane.eq(Mux(now.last[_GROUP], op.width[:bits], lanes - 1)),
            turn.opens_group.eq(now.first[:_GROUP].all()),
            turn.restart.eq((now.first[:_GROUP] | ~reduced).all()),
            turn.writes.eq((now.last[:_GROUP] | ~reduced).all()),
        ]
        return turns

    def _check_bounds(self, m: Module, serving: Value, turn: Any) -> None:
        config, op = self._config, self.op
        limits = config.buffer_bytes, config.accumulator_rows, TABLE_ENTRIES
        causes = Fault.BUFFER_ADDRESS, Fault.ACCUMULATOR_ADDRESS, Fault.TABLE_ADDRESS
        cases = []

        def check(name: str, used: Any, last_unit: Value, space: Any) -> None:
            used = delayed(m, serving & used, 2, f"{name}_used", reset=True)
            first = delayed(m, turn[name], 1, f"{name}_first")
            last_unit = delayed(m, last_unit, 1, f"{name}_span")
            last = delayed(m, Mux(first < 0, max(limits), first + last_unit), 1, f"{name}_last")
            limit = delayed(m, select((space == s, limits[s]) for s in Space), 1, f"{name}_limit")
            stray = delayed(m, used & (last >= limit), 1, f"{name}_stray", reset=True)
            cases.append((stray, select((space == s, causes[s]) for s in Space), self.pc))

        block = select(
            (op.channels == c, c.block_bytes(config.lanes) - 1)
            for c in (Channels.BIAS, Channels.ALL)
        )
        check("block", op.channels != Channels.NONE, block, Space.BUFFER)
        for name, used in zip(OPERANDS, (1, op.term != Term.NONE, turn.writes), strict=True):
            vectors = op[name]
            last_lane = Mux(vectors.broadcast, 0, turn.last_lane)
            span = Mux(vectors.space == Space.BUFFER, last_byte(last_lane, vectors.element), 0)
            check(name, used, span, vectors.space)
        report(m, self.fault, *cases)

    def _needs(self, slot: str, beat: int) -> Value:
        """Whether the instruction fetches this beat of this slot at all."""
        op = self.op
        if slot not in OPERANDS:
            return op.channels != Channels.NONE if slot == "bias" else op.channels == Channels.ALL
        vectors, present = op[slot], (op.term != Term.NONE) | (slot == "source")
        if beat == 0:
            return present
        long = Cat(vectors.element == e for e in INTEGERS if beats_of(self._config, e) > beat).any()
        return present & long & (vectors.space == Space.BUFFER) & ~vectors.broadcast

    def _deal(self, m: Module, turns: Any, advance: Value) -> tuple[Any, Value, Value]:
        """Serve each turn beat by beat. Returns the turn, its next beat, and whether that goes."""
        needs = staged(m, Cat(self._needs(slot, beat) for slot, beat in self._beats))
        in_every_turn = sum((slot in OPERANDS) << k for k, (slot, _) in enumerate(self._beats))
        single_with_block = staged(m, needs[:-1] == 0)
        single = staged(m, (needs & in_every_turn)[:-1] == 0)

        serving = Signal()
        pending: Any = Signal(len(self._beats), reset_less=True)
        at_last = Signal(reset_less=True)
        pick = named(m, Cat(bit & ~pending[:k].any() for k, bit in enumerate(pending)))
        step = named(m, serving & advance & self.target.ready)
        m.d.comb += turns.ready.eq(~serving | step & at_last)
        turn = staged(m, turns.payload, enable=turns.ready)
        with m.If(turns.ready):
            opens_group = turns.payload.opens_group
            m.d.sync += [
                serving.eq(turns.valid),
                pending.eq(Mux(opens_group, needs, needs & in_every_turn)),
                at_last.eq(Mux(opens_group, single_with_block, single)),
            ]
        with m.Elif(step):
            m.d.sync += [pending.eq(pending & ~pick), at_last.eq((pending & ~pick)[:-1] == 0)]
        m.d.comb += [
            self.target.valid.eq(step & at_last & turn.writes),
            self.target.payload.address.eq(turn.result),
            self.target.payload.last_lane.eq(turn.last_lane),
            self.target.payload.final.eq(turn.final),
        ]
        self._check_bounds(m, serving, turn)
        return turn, pick, step

    def _request(self, m: Module, turns: Any) -> tuple[Any, Value]:
        """Ask for each turn's beats. Returns the beat on offer, and whether a memory takes it."""
        config, op = self._config, self.op
        request = data.StructLayout(
            {"beat": self._beat, "location": location_layout(config), "row": len(self.row.payload)}
        )
        m.submodules.requests = requests = Skid(request)
        advance = requests.i.ready
        turn, pick, step = self._deal(m, turns, advance)
        picked = staged(m, pick, enable=advance)
        asked = staged(m, turn, enable=advance)
        picking = staged(m, step, enable=advance, reset=True)
        beat: Any = Signal(self._beat)
        choices = list(zip(picked, self._beats, strict=True))
        for name, _ in SLOTS:
            m.d.comb += beat.slot[name].eq(Cat(bit for bit, (s, _) in choices if s == name).any())
        slot = beat.slot
        m.d.comb += [
            beat.index.eq(select((bit, index) for bit, (_, index) in choices)),
            beat.from_buffer.eq(
                ~Cat(slot[name] & (op[name].space != Space.BUFFER) for name in OPERANDS[:2]).any()
            ),
            beat.restart.eq(asked.restart),
            beat.writes.eq(asked.writes),
        ]
        in_block = {"multiplier": 4 * config.lanes, "shift": 8 * config.lanes}
        base = Mux(slot.source, asked.source, Mux(slot.second, asked.second, asked.block))
        offset = select((bit, in_block.get(s, 0) + k * config.row_bytes) for bit, (s, k) in choices)
        address = staged(m, base + offset, enable=advance)
        addressed = staged(m, beat, enable=advance)
        with m.If(advance):
            m.d.sync += requests.i.valid.eq(picking)

        head = requests.o.payload
        m.d.comb += [
            requests.i.payload.beat.eq(addressed),
            requests.i.payload.location.eq(locate(m, config, address)),
            requests.i.payload.row.eq(address),
            self.buffer.request.valid.eq(requests.o.valid & head.beat.from_buffer),
            self.buffer.request.payload.eq(head.location),
            self.row.valid.eq(requests.o.valid & ~head.beat.from_buffer),
            self.row.payload.eq(head.row),
            requests.o.ready.eq(
                Mux(head.beat.from_buffer, self.buffer.request.ready, self.row.ready)
            ),
        ]
        return head.beat, moves(requests.o)

    def _assemble(self, m: Module, beat: Any, taken: Value) -> None:
        """Both memories answer after the same time, so beats arrive in order."""
        config, op = self._config, self.op
        beat = delayed(m, beat, READ_CYCLES, "beat")
        arrived = delayed(m, taken, READ_CYCLES, "arrived", reset=True)
        raw = Signal(32 * config.lanes, reset_less=True)
        with m.If(arrived & ~beat.from_buffer):
            m.d.sync += raw.eq(self.row_data)
        for index, first in enumerate(range(0, len(raw), len(self.buffer.data))):
            with m.If(arrived & beat.from_buffer & (beat.index == index)):
                m.d.sync += raw[first : first + len(self.buffer.data)].eq(self.buffer.data)

        element = Signal(len(op.source.element), reset_less=True)
        broadcast = Signal(reset_less=True)
        with m.If(arrived):
            m.d.sync += [element.eq(Mux(beat.slot.shift, Element.UINT8, Element.INT32))]
            m.d.sync += broadcast.eq(0)
            for name in OPERANDS[:2]:
                with m.If(beat.slot[name] & beat.from_buffer):
                    m.d.sync += [element.eq(op[name].element), broadcast.eq(op[name].broadcast)]
        m.d.sync += [
            self.load.eq(Mux(arrived & (beat.index == 0), beat.slot, 0)),
            self.restart.eq(beat.restart),
            self.writes.eq(beat.writes),
        ]
        words = unpack(m, raw, element)
        m.d.comb += self.words.eq(Mux(broadcast, words[:32].replicate(config.lanes), words))
