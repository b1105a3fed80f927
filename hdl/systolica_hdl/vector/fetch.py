"""The vector unit's front end, which runs an instruction's loops and fetches its operands."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import TABLE_ENTRIES, Config
from ..interfaces.accumulators import int32_lanes
from ..interfaces.buffer import locate, location_layout, read_port
from ..interfaces.engine import FAULT, operand_layout, report_fault
from ..isa import VECTOR_LOOPS, Activate, Channels, Element, Fault, Reduction, Space, Term
from ..isa.latency import BUFFER_READ_CYCLES
from ..isa.words import PC_BITS
from ..parts.block import Block
from ..parts.loop_nest import LoopNest, LoopVariable
from ..parts.pipeline import delayed, mask_through, one_hot_mux, registered, wire
from ..parts.streams import SkidBuffer, fires, stream_of
from .elements import INTEGERS, beats_of, last_byte, unpack
from .lane import OPERANDS, SLOTS
from .writeback import target_layout

_GROUP = VECTOR_LOOPS
"""The number of the outermost loop, which runs over the groups of lanes."""


class VectorFetch(Block):
    """Fetches an `activate`'s operands, one beat a cycle, from the buffer or the accumulators.

    A group of lanes first fetches its channel block: the per-channel bias, multiplier and shift.
    Each loop iteration then fetches `second` and `source`. A complete vector appears on `words`,
    and `load` names the lanes' register for it. The first appears 12 cycles after `start`.

    An iteration that writes a result first sends its destination to `target`. Fetching stalls while
    `target` is full or a memory is busy, so the lanes behind it never need to stall.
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
        # A slot's beats come last to first, so the last of an iteration is source's beat 0.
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
        beat, taken = self._request(m, self._iterate(m))
        self._assemble_vectors(m, beat, taken)
        return m

    def _iterate(self, m: Module) -> Any:
        """The stream of loop iterations, each with its operands' addresses and reduction flags."""
        op, lanes = self.op, self._config.lanes
        bits, address = lanes.bit_length() - 1, signed(self._config.address_bits)
        addresses = {
            name: LoopVariable(
                address,
                op[name].address,
                dict(enumerate([*op[name].strides, op[name].group_stride])),
            )
            for name in OPERANDS
        }
        block_bytes = registered(
            m, one_hot_mux((op.channels == c, c.block_bytes(lanes)) for c in Channels)
        )
        addresses["block"] = LoopVariable(address, op.channel_address, {_GROUP: block_bytes})
        m.submodules.loops = loops = LoopNest([*op.counts, op.width[bits:]], **addresses)
        flags = dict.fromkeys(("opens_group", "restart", "writes", "final"), 1)
        layout = {**dict.fromkeys(addresses, address), "last_lane": range(lanes), **flags}
        iterations = stream_of(data.StructLayout(layout)).create(path=("next_iteration",))

        reducing = op.reduction != Reduction.NONE
        reduced = registered(m, Mux(reducing, mask_through(op.reduced_loops, VECTOR_LOOPS), 0))
        current, iteration = loops.o.payload, iterations.payload
        m.d.comb += [
            loops.start.eq(self.start),
            iterations.valid.eq(loops.o.valid),
            loops.o.ready.eq(iterations.ready),
            *(iteration[name].eq(current[name]) for name in (*addresses, "final")),
            iteration.last_lane.eq(Mux(current.last[_GROUP], op.width[:bits], lanes - 1)),
            iteration.opens_group.eq(current.first[:_GROUP].all()),
            iteration.restart.eq((current.first[:_GROUP] | ~reduced).all()),
            iteration.writes.eq((current.last[:_GROUP] | ~reduced).all()),
        ]
        return iterations

    def _check_bounds(self, m: Module, serving: Value, iteration: Any) -> None:
        """Fault if an operand or the result of the current iteration lies outside its memory."""
        config, op = self._config, self.op
        limits = config.buffer_bytes, config.accumulator_rows, TABLE_ENTRIES
        causes = Fault.BUFFER_ADDRESS, Fault.ACCUMULATOR_ADDRESS, Fault.TABLE_ADDRESS
        cases = []

        def check(name: str, used: Any, last_unit: Value, space: Any) -> None:
            used = delayed(m, serving & used, 2, f"{name}_used", reset=True)
            first = delayed(m, iteration[name], 1, f"{name}_first")
            last_unit = delayed(m, last_unit, 1, f"{name}_span")
            last = delayed(m, Mux(first < 0, max(limits), first + last_unit), 1, f"{name}_last")
            limit = delayed(
                m, one_hot_mux((space == s, limits[s]) for s in Space), 1, f"{name}_limit"
            )
            out_of_bounds = delayed(
                m, used & (last >= limit), 1, f"{name}_out_of_bounds", reset=True
            )
            cases.append(
                (out_of_bounds, one_hot_mux((space == s, causes[s]) for s in Space), self.pc)
            )

        block = one_hot_mux(
            (op.channels == c, c.block_bytes(config.lanes) - 1)
            for c in (Channels.BIAS, Channels.ALL)
        )
        check("block", op.channels != Channels.NONE, block, Space.BUFFER)
        for name, used in zip(OPERANDS, (1, op.term != Term.NONE, iteration.writes), strict=True):
            vectors = op[name]
            last_lane = Mux(vectors.broadcast, 0, iteration.last_lane)
            span = Mux(vectors.space == Space.BUFFER, last_byte(last_lane, vectors.element), 0)
            check(name, used, span, vectors.space)
        report_fault(m, self.fault, *cases)

    def _needs(self, slot: str, beat: int) -> Value:
        """Whether the instruction fetches this beat of the lanes' input register `slot`."""
        op = self.op
        if slot not in OPERANDS:
            return op.channels != Channels.NONE if slot == "bias" else op.channels == Channels.ALL
        vectors, present = op[slot], (op.term != Term.NONE) | (slot == "source")
        if beat == 0:
            return present
        long = Cat(vectors.element == e for e in INTEGERS if beats_of(self._config, e) > beat).any()
        return present & long & (vectors.space == Space.BUFFER) & ~vectors.broadcast

    def _sequence_beats(
        self, m: Module, iterations: Any, advance: Value
    ) -> tuple[Any, Value, Value]:
        """Step through the beats that each iteration needs, one a cycle.

        Returns the iteration, its next beat (one-hot in `_beats`), and whether that beat advances.
        """
        needs = registered(m, Cat(self._needs(slot, beat) for slot, beat in self._beats))
        in_every_iteration = sum((slot in OPERANDS) << k for k, (slot, _) in enumerate(self._beats))
        # Whether an iteration takes only one beat, with and without the channel block.
        single_with_block = registered(m, needs[:-1] == 0)
        single = registered(m, (needs & in_every_iteration)[:-1] == 0)

        serving = Signal()
        pending: Any = Signal(len(self._beats), reset_less=True)
        at_last = Signal(reset_less=True)
        pick = wire(m, Cat(bit & ~pending[:k].any() for k, bit in enumerate(pending)))
        step = wire(m, serving & advance & self.target.ready)
        m.d.comb += iterations.ready.eq(~serving | step & at_last)
        iteration = registered(m, iterations.payload, enable=iterations.ready)
        with m.If(iterations.ready):
            opens_group = iterations.payload.opens_group
            m.d.sync += [
                serving.eq(iterations.valid),
                pending.eq(Mux(opens_group, needs, needs & in_every_iteration)),
                at_last.eq(Mux(opens_group, single_with_block, single)),
            ]
        with m.Elif(step):
            m.d.sync += [pending.eq(pending & ~pick), at_last.eq((pending & ~pick)[:-1] == 0)]
        m.d.comb += [
            self.target.valid.eq(step & at_last & iteration.writes),
            self.target.payload.address.eq(iteration.result),
            self.target.payload.last_lane.eq(iteration.last_lane),
            self.target.payload.final.eq(iteration.final),
        ]
        self._check_bounds(m, serving, iteration)
        return iteration, pick, step

    def _request(self, m: Module, iterations: Any) -> tuple[Any, Value]:
        """Request each beat from its memory. Returns the beat, and whether it is accepted."""
        config, op = self._config, self.op
        request = data.StructLayout(
            {"beat": self._beat, "location": location_layout(config), "row": len(self.row.payload)}
        )
        m.submodules.requests = requests = SkidBuffer(request)
        advance = requests.i.ready
        iteration, pick, step = self._sequence_beats(m, iterations, advance)
        picked = registered(m, pick, enable=advance)
        picked_iteration = registered(m, iteration, enable=advance)
        picking = registered(m, step, enable=advance, reset=True)
        beat: Any = Signal(self._beat)
        choices = list(zip(picked, self._beats, strict=True))
        for name, _ in SLOTS:
            m.d.comb += beat.slot[name].eq(Cat(bit for bit, (s, _) in choices if s == name).any())
        slot = beat.slot
        m.d.comb += [
            beat.index.eq(one_hot_mux((bit, index) for bit, (_, index) in choices)),
            beat.from_buffer.eq(
                ~Cat(slot[name] & (op[name].space != Space.BUFFER) for name in OPERANDS[:2]).any()
            ),
            beat.restart.eq(picked_iteration.restart),
            beat.writes.eq(picked_iteration.writes),
        ]
        # A channel block holds int32 biases, then int32 multipliers, then one byte for each shift.
        in_block = {"multiplier": 4 * config.lanes, "shift": 8 * config.lanes}
        base = Mux(
            slot.source,
            picked_iteration.source,
            Mux(slot.second, picked_iteration.second, picked_iteration.block),
        )
        offset = one_hot_mux(
            (bit, in_block.get(s, 0) + k * config.row_bytes) for bit, (s, k) in choices
        )
        address = registered(m, base + offset, enable=advance)
        addressed = registered(m, beat, enable=advance)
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
        return head.beat, fires(requests.o)

    def _assemble_vectors(self, m: Module, beat: Any, taken: Value) -> None:
        """Collect beats into vectors. Both memories have equal latency, so beats stay in order."""
        config, op = self._config, self.op
        beat = delayed(m, beat, BUFFER_READ_CYCLES, "beat")
        arrived = delayed(m, taken, BUFFER_READ_CYCLES, "arrived", reset=True)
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
