"""The vector unit's front end, which runs an instruction's loops and fetches its operands."""

from collections.abc import Callable
from functools import partial
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import TABLE_ENTRIES, Config
from ..interfaces.buffer import locate, location_layout
from ..interfaces.engine import FAULT, operand_layout, report_fault
from ..isa import VECTOR_LOOPS, Activate, Channels, Fault, Function, Reduction, Space, Term
from ..isa.enums import ChannelBlock
from ..isa.words import PC_BITS
from ..parts.block import Block
from ..parts.loop_nest import LoopNest, LoopVariable
from ..parts.pipeline import delayed, mask_through, one_hot_mux, registered, wire
from ..parts.streams import SkidBuffer, fires, flow, stream_of
from .elements import BYTE, HALF_WORD, WORD, beats_of, first_byte, last_byte, size_code
from .interlock import read_layout
from .operand_bus import SLOTS, beat_layout
from .writeback import target_layout

OPERANDS = ("source", "second", "result")
_GROUP = VECTOR_LOOPS
"""The number of the outermost loop, which runs over the groups of lanes."""


class VectorFetch(Block):
    """Requests an `activate`'s operands, one beat a cycle, from the buffer or the accumulators.

    A group of lanes first fetches its channel block: the per-channel bias, multiplier and shift.
    Each loop iteration then fetches `second` and `source`. With `lane_sharing` it does so for each
    part of the vector in turn. The first request comes 6 cycles after `start`, and `beat` describes
    each as it is accepted.

    An iteration that writes a result first sends its destination to `target`. Fetching stalls while
    `target` is full or a memory is busy, so the lanes behind it never need to stall. It also stalls
    while the read that was on `next_read` a cycle ago is `blocked`.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "op": In(operand_layout(Activate, config)),
                "start": In(1),
                "pc": In(PC_BITS),
                "fault": Out(FAULT),
                "buffer": Out(stream_of(location_layout(config))),
                "row": Out(stream_of(range(config.accumulator_rows))),
                "beat": Out(flow(beat_layout(config))),
                "target": Out(stream_of(target_layout(config))),
                "next_read": Out(flow(read_layout(config))),
                "blocked": In(1),
            }
        )
        self._config = config
        # A slot's beats come last to first, so the last of an iteration is source's beat 0.
        self._beats = [
            (slot, beat)
            for slot, _ in SLOTS
            for beat in reversed(range(beats_of(config, BYTE if slot == "shift" else WORD)))
        ]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        iterations = self._iterate(m)
        if self._config.vector_parts > 1:
            iterations = self._repeat_for_parts(m, iterations)
        self._request(m, iterations)
        return m

    def _by_bias_size(self, value_for: Callable[[bool], Any]) -> Any:
        """`value_for(True)` if the instruction has short biases, and else `value_for(False)`."""
        if not self._config.short_biases:
            return value_for(False)
        return Mux(self.op.short_biases, value_for(True), value_for(False))

    def _block_bytes(self, less: int = 0) -> Value:
        """The size of the instruction's channel blocks, `less` some bytes, or 0 if it has none."""

        def size(channels: Channels) -> Any:
            lanes = self._config.lanes
            return self._by_bias_size(
                lambda short: ChannelBlock(channels, short).size(lanes) - less
            )

        return one_hot_mux((self.op.channels == c, size(c)) for c in (Channels.BIAS, Channels.ALL))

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
        block_bytes = registered(m, self._block_bytes())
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

    def _repeat_for_parts(self, m: Module, iterations: Any) -> Any:
        """Each iteration, once for each part of its vector that has lanes in use."""
        whole, lane_bits = iterations.payload, self._config.vector_lanes.bit_length() - 1
        fields = {**whole.shape().members, "part": range(self._config.vector_parts), "last_part": 1}
        parts = stream_of(data.StructLayout(fields)).create(path=("next_part",))
        part = Signal(range(self._config.vector_parts))
        to_table = registered(m, self.op.result.space == Space.TABLE)  # which takes only lane 0
        last_part = wire(m, to_table | (part == whole.last_lane[lane_bits:]))
        with m.If(fires(parts)):
            m.d.sync += part.eq(Mux(last_part, 0, part + 1))
        m.d.comb += [
            parts.valid.eq(iterations.valid),
            iterations.ready.eq(parts.ready & last_part),
            parts.payload.eq(Cat(whole, part, last_part)),
            parts.payload.final.eq(whole.final & last_part),
        ]
        return parts

    def _part_offset(self, iteration: Any, size: Value) -> Value:
        """The bytes from the start of a vector in the buffer to this iteration's part of it."""
        lane_bits = self._config.vector_lanes.bit_length() - 1
        return first_byte(iteration.part.shift_left(lane_bits), size)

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

        check("block", op.channels != Channels.NONE, self._block_bytes(less=1), Space.BUFFER)
        for name, used in zip(OPERANDS, (1, op.term != Term.NONE, iteration.writes), strict=True):
            vectors = op[name]
            last_lane = Mux(vectors.broadcast, 0, iteration.last_lane)
            span = Mux(
                vectors.space == Space.BUFFER, last_byte(last_lane, size_code(vectors.element)), 0
            )
            check(name, used, span, vectors.space)
        report_fault(m, self.fault, *cases)

    def _needs(self, slot: str, beat: int) -> Value:
        """Whether the instruction fetches this beat of the lanes' input register `slot`."""
        op = self.op
        if slot == "bias":
            is_high_beat = self._config.short_biases and beat >= beats_of(self._config, HALF_WORD)
            has_biases = op.channels != Channels.NONE
            return has_biases & ~op.short_biases if is_high_beat else has_biases
        if slot not in OPERANDS:
            return op.channels == Channels.ALL
        vectors, present = op[slot], (op.term != Term.NONE) | (slot == "source")
        if beat == 0:
            return present
        sizes = [size for size in (HALF_WORD, WORD) if beats_of(self._config, size) > beat]
        long = size_code(vectors.element).matches(*sizes)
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
        m.d.comb += self.target.valid.eq(step & at_last & iteration.writes)
        self._describe_target(m, iteration)
        self._check_bounds(m, serving, iteration)
        return iteration, pick, step

    def _describe_target(self, m: Module, iteration: Any) -> None:
        result, target = self.op.result, self.target.payload
        to_buffer = registered(m, result.space == Space.BUFFER)
        size = registered(m, Mux(to_buffer, size_code(result.element), WORD))
        m.d.comb += [
            target.address.eq(iteration.result),
            target.to_buffer.eq(to_buffer),
            target.to_accumulators.eq(result.space == Space.ACCUMULATORS),
            target.last_lane.eq(iteration.last_lane),
            target.size.eq(size),
            target.final.eq(iteration.final),
        ]
        if self._config.vector_parts > 1:
            offset = Mux(to_buffer, self._part_offset(iteration, size), 0)
            m.d.comb += [
                target.part.eq(iteration.part),
                target.address.eq(iteration.result + offset),
            ]
            with m.If(~iteration.last_part):
                m.d.comb += target.last_lane.eq(self._config.vector_lanes - 1)

    def _address_beat(self, m: Module, iteration: Any, picked: Any) -> tuple[Any, Value]:
        """The beat that is `picked` of this iteration, and its address."""
        config, op = self._config, self.op
        beat: Any = Signal(beat_layout(config))
        choices = list(zip(picked, self._beats, strict=True))
        for name, _ in SLOTS:
            m.d.comb += beat.slot[name].eq(Cat(bit for bit, (s, _) in choices if s == name).any())
        slot = beat.slot
        m.d.comb += [
            beat.index.eq(one_hot_mux((bit, index) for bit, (_, index) in choices)),
            beat.from_buffer.eq(
                ~Cat(slot[name] & (op[name].space != Space.BUFFER) for name in OPERANDS[:2]).any()
            ),
            beat.restart.eq(iteration.restart),
            beat.writes.eq(iteration.writes),
            beat.final.eq(iteration.final & picked[-1]),
        ]

        def start_of(slot: str, beat: int, short_biases: bool) -> int:
            """A channel block holds the biases, then the multipliers, and then the shifts."""
            before = {"multiplier": 1, "shift": 2}.get(slot, 0)
            terms = ChannelBlock(Channels.ALL, short_biases).term_bytes[:before]
            return sum(terms) * config.lanes + beat * config.row_bytes

        base = Mux(
            slot.source, iteration.source, Mux(slot.second, iteration.second, iteration.block)
        )
        offset = one_hot_mux(
            (bit, self._by_bias_size(partial(start_of, *choice))) for bit, choice in choices
        )
        if config.vector_parts > 1:
            m.d.comb += beat.part.eq(iteration.part)
            size = Signal(2, init=WORD)
            is_one_element = Signal()
            with m.If(slot.shift):
                m.d.comb += size.eq(BYTE)
            if config.short_biases:
                with m.If(slot.bias & op.short_biases):
                    m.d.comb += size.eq(HALF_WORD)
            for name in OPERANDS[:2]:
                with m.If(slot[name]):
                    m.d.comb += size.eq(size_code(op[name].element))
                    m.d.comb += is_one_element.eq(op[name].broadcast)
            offset += Mux(beat.from_buffer & ~is_one_element, self._part_offset(iteration, size), 0)
        beat_address = wire(m, (base + offset)[: config.address_bits].as_signed())
        return beat, beat_address

    def _request(self, m: Module, iterations: Any) -> None:
        """Request each beat from its memory. Three stages pick, address and locate it."""
        config = self._config
        request = data.StructLayout(
            {
                "beat": beat_layout(config),
                "location": location_layout(config),
                "row": len(self.row.payload),
            }
        )
        m.submodules.requests = requests = SkidBuffer(request)
        advance = wire(m, requests.i.ready & ~self.blocked)
        iteration, pick, step = self._sequence_beats(m, iterations, advance)
        picked = registered(m, pick, enable=advance)
        picked_iteration = registered(m, iteration, enable=advance)
        picking = registered(m, step, enable=advance, reset=True)
        beat, beat_address = self._address_beat(m, picked_iteration, picked)
        address = registered(m, beat_address, enable=advance)
        addressed = registered(m, beat, enable=advance)
        addressing = registered(m, picking, enable=advance, reset=True)

        head, next_read = requests.o.payload, self.next_read.payload
        m.d.comb += [
            self.next_read.valid.eq(Mux(advance, picking, addressing)),
            next_read.address.eq(Mux(advance, beat_address, address)),
            next_read.from_buffer.eq(Mux(advance, beat.from_buffer, addressed.from_buffer)),
            next_read.looks_up.eq(self.op.function == Function.LOOKUP),
            requests.i.valid.eq(addressing & ~self.blocked),
            requests.i.payload.beat.eq(addressed),
            requests.i.payload.location.eq(locate(m, config, address)),
            requests.i.payload.row.eq(address),
            self.buffer.valid.eq(requests.o.valid & head.beat.from_buffer),
            self.buffer.payload.eq(head.location),
            self.row.valid.eq(requests.o.valid & ~head.beat.from_buffer),
            self.row.payload.eq(head.row),
            requests.o.ready.eq(Mux(head.beat.from_buffer, self.buffer.ready, self.row.ready)),
            self.beat.valid.eq(fires(requests.o)),
            self.beat.payload.eq(head.beat),
        ]
