"""Weight fetch, which fills the weight FIFO from external memory or from the unified buffer."""

from collections.abc import Callable
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..interfaces.buffer import locate, location_layout, read_port
from ..interfaces.engine import engine_signature, forwarded_fault, report_fault
from ..interfaces.memory import memory_reader, windows_layout
from ..interfaces.operands import cell_options, mode_flags, takes_two_bytes
from ..interfaces.weights import fill_port
from ..isa import Engine, Fault
from ..isa.latency import (
    BUFFER_READ_CYCLES,
    OPEN_WEIGHT_READS,
    bursts_in_flight,
    packed_fifo_rows,
    weight_burst_beats,
)
from ..parts.block import Block
from ..parts.loop_nest import LoopNest, LoopVariable
from ..parts.pipeline import delayed, registered, wire, wrapping_counter
from ..parts.streams import Fifo, SkidBuffer, fires, flow, fork
from .bursts import BurstGenerator, offset_variable
from .unpacker import Unpacker, row_layout


class WeightFetch(Block):
    """Runs `read_weights`: sends rows of weights from `memory` or `buffer` to the FIFO's `fill`
    port.

    It moves one beat a cycle from external memory, or one row a cycle from the buffer. It holds
    credits for the FIFO's free space and stalls when they run out, so data that it has requested
    never blocks the shared bus. An instruction retires 1 cycle after its last row has arrived.

    Packed rows go through the unpacker, and their credits are for its FIFO instead.

    Consecutive instructions overlap. One that changes the source, `floating`, `paired`,
    `transposed` or `packed` first waits for the earlier ones to retire.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.WEIGHTS, config)),
                "windows": In(windows_layout(config)),
                "memory": Out(memory_reader(config, config.weight_port_bytes)),
                "buffer": Out(read_port(config)),
                "fill": Out(fill_port(config.lanes, **cell_options(config))),
            }
        )
        self._config = config
        self._row_beats = config.weight_pitch(config.operand_bytes) // config.weight_port_bytes
        self._integer_row_beats = config.weight_pitch(1) // config.weight_port_bytes
        # A FIFO row has room for bfloat16, so a row of bytes fills it in half as many beats.
        self._integer_beats_count_twice = self._integer_row_beats < self._row_beats
        modes = ["from_buffer", *mode_flags(**cell_options(config))]
        self._mode = {mode: Signal(name=f"mode_{mode}") for mode in modes}
        """The modes that all instructions in flight share."""
        if config.packed_weights:
            self._mode["packed"] = Signal(name="mode_packed")
        self._fetched = flow(row_layout(len(self.fill.row.payload))).create(path=("fetched",))
        """The rows as they are stored, from either source."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op = self.control.issue.payload
        start = self._accept_instruction(m)

        # A credit is FIFO space for one beat of the memory port, as the widest rows take them.
        spent = Signal(range(max(self._config.burst_beats * 2, self._row_beats) + 1))
        if self._config.packed_weights:
            rows, credits = self._add_unpacker(m, spent)
        else:
            rows = self._fetched
            credits = self._count_credits(m, self._config.weight_fifo_rows, self.fill.freed, spent)
        m.d.comb += [
            self.fill.row.valid.eq(rows.valid),
            self.fill.row.payload.eq(rows.payload.bytes),
            self.control.retired.eq(rows.valid & rows.payload.final),
        ]

        # These are pulses: low unless one of the two sources below raises them.
        m.d.sync += [self._fetched.valid.eq(0), self.control.issue.ready.eq(0)]
        beats_requested, memory_faults = self._from_memory(m, start & ~op.from_buffer, credits)
        row_requested, buffer_fault = self._from_buffer(m, start & op.from_buffer, credits)
        m.d.comb += spent.eq(beats_requested | row_requested * self._row_beats)
        report_fault(m, self.control.fault, *memory_faults, buffer_fault)
        return m

    def _count_credits(self, m: Module, rows: int, freed: Value, spent: Value) -> Value:
        """The credits for a FIFO of `rows`, from which a row leaves with each pulse of `freed`."""
        capacity = rows * self._row_beats
        credits = Signal(range(capacity + 1), init=capacity)
        credit_change = wire(m, freed * self._row_beats - spent)
        m.d.sync += credits.eq(credits + credit_change)
        return credits

    def _has_credit(self, m: Module, credits: Value, spending: Value) -> Value:
        """Whether a row can be begun. The comparison is a cycle old, so the very last credits are
        spent only after a pause."""
        needed = Mux(spending, 2 * self._row_beats, self._row_beats)
        has_credit = registered(m, credits >= needed, reset=True)
        return has_credit

    def _add_unpacker(self, m: Module, spent: Value) -> tuple[Any, Value]:
        """Send packed rows through the unpacker. Returns the rows for the weight FIFO, and the
        credits for whichever FIFO the fetched rows go to."""
        config, op, packed = self._config, self.control.issue.payload, self._mode["packed"]
        m.submodules.unpacker = unpacker = Unpacker(config)
        claimed = Mux(packed, unpacker.claimed * self._row_beats, spent)
        direct = self._count_credits(m, config.weight_fifo_rows, self.fill.freed, claimed)
        to_unpack = self._count_credits(
            m, packed_fifo_rows(config), unpacker.freed, Mux(packed, spent, 0)
        )
        rows = self._fetched.signature.create(path=("rows",))
        m.d.comb += [
            # It has room for as many shapes as the weight FIFO has for descriptors.
            unpacker.shape.valid.eq(fires(self.fill.descriptor) & op.packed),
            unpacker.shape.payload.eq(Cat(op.depth, op.runs, op.packed_bits)),
            unpacker.packed.valid.eq(self._fetched.valid & packed),
            unpacker.packed.payload.bytes.eq(self._fetched.payload.bytes),
            unpacker.packed.payload.final.eq(self._fetched.payload.final),
            unpacker.has_room.eq(self._has_credit(m, direct, unpacker.claimed)),
            rows.valid.eq(Mux(packed, unpacker.rows.valid, self._fetched.valid)),
        ]
        for name in ("bytes", "final"):
            choices = unpacker.rows.payload[name], self._fetched.payload[name]
            m.d.comb += rows.payload[name].eq(Mux(packed, *choices))
        return rows, wire(m, Mux(packed, to_unpack, direct))

    def _stored_rows(self) -> tuple[Value, Value]:
        """The last indices of the loops over the rows as they are stored, and over their runs."""
        op = self.control.issue.payload
        if not self._config.packed_weights:
            return op.depth, op.runs
        return Mux(op.packed, op.packed_rows, op.depth), Mux(op.packed, 0, op.runs)

    def _accept_instruction(self, m: Module) -> Value:
        """Send the FIFO each instruction's descriptor. Returns the pulse that starts its reads."""
        issue, op, descriptor = self.control.issue, self.control.issue.payload, self.fill.descriptor
        requesting = Signal()
        in_flight = Signal(range(2 * OPEN_WEIGHT_READS))
        same_modes = Cat(op[name] for name in self._mode) == Cat(self._mode.values())
        m.d.comb += descriptor.valid.eq(issue.valid & ~requesting & (same_modes | (in_flight == 0)))
        for name, _ in descriptor.payload.shape():
            m.d.comb += descriptor.payload[name].eq(op[name])
        m.d.sync += [
            requesting.eq(fires(descriptor) | requesting & ~issue.ready),
            in_flight.eq(in_flight + fires(descriptor) - self.control.retired),
        ]
        with m.If(fires(descriptor)):
            m.d.sync += [mode.eq(op[name]) for name, mode in self._mode.items()]
        start = registered(m, fires(descriptor), reset=True)
        return start

    def _is_wide(self) -> Value:
        """Whether the weights in flight take two bytes each."""
        return takes_two_bytes(self._mode, self._config)

    def _by_weight_bytes(self, value_for: Callable[[int], Any]) -> Any:
        """`value_for(2)` while the weights in flight take two bytes, and else `value_for(1)`."""
        if not self._config.bfloat16:
            return value_for(1)
        return Mux(self._is_wide(), value_for(2), value_for(1))

    def _shift_in(self, part: Value, row_bytes: int) -> Value:
        """The row being assembled, shifted down to take `part` at the top of its `row_bytes`."""
        return Cat(self._fetched.payload.bytes[len(part) : 8 * row_bytes], part)

    # From external memory.

    def _from_memory(self, m: Module, start: Value, credits: Value) -> tuple[Value, list[Any]]:
        """Request bursts as credits allow. Returns the credits spent, and the fault cases."""
        bursts = self._add_burst_generator(m, start)
        m.submodules.pending = pending = SkidBuffer(bursts.o.payload.shape())
        fork(m, bursts.o, pending.i)
        head, request = pending.o.payload, self.memory.request
        tag = data.StructLayout({"final": 1, "pc": len(head.tag.pc)})
        m.submodules.tags = tags = Fifo(tag, bursts_in_flight(self._config))

        last_credit = head.burst.last_beat
        if self._integer_beats_count_twice:
            last_credit = Mux(self._is_wide(), last_credit, Cat(1, last_credit))
        fits = registered(
            m, pending.o.valid & ~pending.o.ready & (credits > last_credit), reset=True
        )
        fork(m, pending.o, request, tags.i, when=fits)
        m.d.comb += [
            pending.i.payload.eq(bursts.o.payload),
            request.payload.eq(head.burst),
            tags.i.payload.final.eq(head.tag.final),
            tags.i.payload.pc.eq(head.tag.pc),
        ]
        self._receive_beats(m, tags.o)

        beat = self.memory.beat
        faults = [
            (beat.valid & beat.payload.error, Fault.BUS_ERROR, tags.o.payload.pc),
            forwarded_fault(bursts.fault),
        ]
        return Mux(fires(request), last_credit + 1, 0), faults

    def _add_burst_generator(self, m: Module, start: Value) -> BurstGenerator:
        """Add the generator of an instruction's bursts, with one run for each weight matrix."""
        config, op = self._config, self.control.issue.payload
        last_row, last_run = self._stored_rows()

        def in_bytes(rows: Value, weight_bytes: int) -> Value:
            return rows.shift_left(config.weight_pitch(weight_bytes).bit_length() - 1)

        def last_byte(weight_bytes: int) -> Value:
            return in_bytes(last_row, weight_bytes) | config.weight_pitch(weight_bytes) - 1

        # The modes change a cycle before `start`, and this is first needed some cycles after it.
        run_bytes = registered(m, self._by_weight_bytes(lambda size: in_bytes(op.depth + 1, size)))
        m.submodules.bursts = bursts = BurstGenerator(
            config,
            width_bytes=config.weight_port_bytes,
            last_byte=self._by_weight_bytes(last_byte),
            last_indices=[last_run],
            offset=offset_variable(config, op, [run_bytes]),
            max_beats=weight_burst_beats(config),
        )
        m.d.comb += [
            bursts.start.eq(start),
            bursts.window.eq(self.windows[op.segment]),
            bursts.pc.eq(self.control.pc),
        ]
        with m.If(bursts.done):
            m.d.sync += self.control.issue.ready.eq(1)
        return bursts

    def _receive_beats(self, m: Module, tags: Any) -> None:
        """Assemble the arriving beats into rows, and mark an instruction's last."""
        arrived, beat, row = self.memory.beat.valid, self.memory.beat.payload, self._fetched
        beat_in_row, ends_row = wrapping_counter(m, self._row_beats, arrived, "beat_in_row")
        if self._integer_beats_count_twice:
            with m.If(arrived & ~self._is_wide()):
                m.d.sync += beat_in_row.eq(beat_in_row + 2)
            ends_row = (beat_in_row | ~self._is_wide()).all()

        def with_beat(weight_bytes: int) -> Value:
            return self._shift_in(beat.data, self._config.weight_pitch(weight_bytes))

        m.d.comb += tags.ready.eq(arrived & beat.last)
        with m.If(arrived):
            m.d.sync += [
                row.valid.eq(ends_row),
                row.payload.bytes.eq(self._by_weight_bytes(with_beat)),
                row.payload.final.eq(beat.last & tags.payload.final),
            ]

    # From the unified buffer.

    def _from_buffer(self, m: Module, start: Value, credits: Value) -> tuple[Value, Any]:
        """Read rows as credits allow. Returns a pulse for each row's credits, and a fault case."""
        config = self._config
        read = {"location": location_layout(config), "final": 1}
        if config.transposer:
            read |= {"ends_row": 1, "unused": 1}
        m.submodules.rows = rows = self._column_loops() if config.transposer else self._row_loops()
        m.submodules.reads = reads = SkidBuffer(data.StructLayout(read))
        at, request = rows.o.payload, self.buffer.request

        fork(m, rows.o, reads.i, when=self._has_credit(m, credits, fires(rows.o)))
        m.d.comb += [
            rows.start.eq(start),
            reads.i.payload.location.eq(locate(m, config, at.address)),
            reads.i.payload.final.eq(at.final),
            request.valid.eq(reads.o.valid),
            request.payload.eq(reads.o.payload.location),
            reads.o.ready.eq(request.ready),
        ]
        with m.If(fires(rows.o) & at.final):
            m.d.sync += self.control.issue.ready.eq(1)

        final = delayed(m, reads.o.payload.final, BUFFER_READ_CYCLES, "final")
        arrived = delayed(m, fires(request), BUFFER_READ_CYCLES, "reading", reset=True)
        with m.If(arrived):
            m.d.sync += [
                self._fetched.valid.eq(1),
                self._fetched.payload.bytes.eq(self.buffer.data),
                self._fetched.payload.final.eq(final),
            ]

        row_requested, checked = fires(rows.o), rows.o.valid
        highest = self._highest_address(config.lanes)
        if config.transposer:
            unused = self._transpose(m, at, reads, arrived)
            row_requested, checked = row_requested & at.last[0], checked & ~unused
            highest_column = self._highest_address(config.array_size)
            highest = Mux(self._mode["transposed"], highest_column, highest)
        out_of_bounds = (at.address < 0) | (at.address > highest)
        return row_requested, (checked & out_of_bounds, Fault.BUFFER_ADDRESS, self.control.pc)

    def _highest_address(self, weights: int) -> Any:
        """The last address from which this many weights lie inside the buffer."""
        return self._by_weight_bytes(lambda size: self._config.buffer_bytes - size * weights)

    def _row_loops(self) -> LoopNest:
        """The loops over rows, and then runs."""
        op, shape = self.control.issue.payload, signed(self._config.address_bits)
        address = LoopVariable(shape, op.address, dict(enumerate(op.strides)))
        return LoopNest(self._stored_rows(), address=address)

    # The transposer.

    def _column_loops(self) -> LoopNest:
        """If `transposed`, the loops over arrays, columns, tiles and runs. Else `_row_loops`."""
        config, op = self._config, self.control.issue.payload
        size, row_bits = config.array_size, config.array_size.bit_length() - 1
        last_row, last_run = self._stored_rows()
        last_array = Mux(op.transposed, config.arrays - 1, 0)
        last_column_or_row = Mux(op.transposed, size - 1, last_row)
        last_tile = Mux(op.transposed, op.depth[row_bits:], 0)
        tile_bytes = self._by_weight_bytes(lambda weight_bytes: size * weight_bytes)
        strides = op.strides[0].shift_left(row_bits), op.strides[0], tile_bytes, op.strides[1]
        column_bits = len(op.runs) + config.lanes.bit_length()
        return LoopNest(
            [last_array, last_column_or_row, last_tile, last_run],
            address=LoopVariable(signed(config.address_bits), op.address, dict(enumerate(strides))),
            column=LoopVariable(column_bits, 0, {0: size, 1: 1, 3: config.lanes}),
        )

    def _transpose(self, m: Module, at: Any, reads: SkidBuffer, arrived: Value) -> Value:
        """Assemble each row of the FIFO from one column for each array.

        Returns whether the column at loop iteration `at` lies past `width`, and so becomes zeros.
        """
        config, row, transposed = self._config, self._fetched, self._mode["transposed"]
        unused = wire(m, transposed & (at.column > self.control.issue.payload.width))
        m.d.comb += [reads.i.payload.ends_row.eq(at.last[0]), reads.i.payload.unused.eq(unused)]

        ends_row = delayed(m, reads.o.payload.ends_row, BUFFER_READ_CYCLES, "ends_row")
        zeroed = delayed(m, reads.o.payload.unused, BUFFER_READ_CYCLES, "unused")
        column = wire(m, Mux(zeroed, 0, self.buffer.data))

        def with_column(size: int) -> Value:
            return self._shift_in(column[: 8 * size * config.array_size], size * config.lanes)

        with m.If(arrived & transposed):
            m.d.sync += row.valid.eq(ends_row)
            m.d.sync += row.payload.bytes.eq(self._by_weight_bytes(with_column))
        return unused
