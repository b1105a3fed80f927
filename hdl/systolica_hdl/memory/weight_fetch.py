"""Weight fetch, from external memory or from the unified buffer."""

from collections.abc import Callable
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..control.issue import engine_signature, relayed, report
from ..isa import Engine, Fault
from ..isa.latency import OPEN_WEIGHT_READS
from ..matrix.cell import cell_options
from ..matrix.weight_fifo import fill_port
from ..parts.block import Block
from ..parts.nest import Cursor, Nest
from ..parts.pipeline import counted, delayed, named, staged
from ..parts.streams import Fifo, Skid, fork, moves
from .buffer import READ_CYCLES, locate, location_layout, read_port
from .bursts import Bursts
from .ports import ADDRESS_BITS, MAX_BURST_BEATS, WINDOWS, bursts_in_flight, memory_reader


class WeightFetch(Block):
    """Runs `read_weights`: one beat a cycle from memory, or one row a cycle from the buffer.

    It asks only for rows that the FIFO has room for, so it never holds up the port. Instructions
    with the same source overlap; one that changes the source, or `floating` or `transposed`, waits
    for the earlier ones. An instruction retires 1 cycle after its last row has come.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "control": In(engine_signature(Engine.WEIGHTS, config)),
                "windows": In(WINDOWS),
                "memory": Out(memory_reader(config.weight_port_bytes)),
                "buffer": Out(read_port(config)),
                "fill": Out(fill_port(config.lanes, **cell_options(config))),
            }
        )
        self._config = config
        self._row_beats = config.weight_pitch(config.operand_bytes) // config.weight_port_bytes
        modes = (
            ["from_buffer"] + ["floating"] * config.bfloat16 + ["transposed"] * config.transposer
        )
        self._was = {mode: Signal(name=f"was_{mode.removeprefix('from_')}") for mode in modes}
        """The modes of all instructions that have not retired."""

    def _by_size(self, choice: Callable[[int], Any]) -> Any:
        """`choice` of the size of the weights that are under way, in bytes."""
        return (
            Mux(self._was["floating"], choice(2), choice(1)) if self._config.bfloat16 else choice(1)
        )

    def _appended(self, piece: Value, row_bytes: int) -> Value:
        """The row so far, moved down to take `piece` at the top of its `row_bytes`."""
        return Cat(self.fill.row.payload[len(piece) : 8 * row_bytes], piece)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        issue, op, runs = self.control.issue, self.control.issue.payload, self.fill.runs

        walking = Signal()
        unretired = Signal(range(2 * OPEN_WEIGHT_READS))
        in_order = (Cat(op[mode] for mode in self._was) == Cat(self._was.values())) | (
            unretired == 0
        )
        m.d.comb += runs.valid.eq(issue.valid & ~walking & in_order)
        m.d.comb += [runs.payload[name].eq(op[name]) for name, _ in runs.payload.shape()]
        start = staged(m, moves(runs), reset=True)
        m.d.sync += [
            walking.eq(moves(runs) | walking & ~issue.ready),
            unretired.eq(unretired + moves(runs) - self.control.retired),
        ]
        with m.If(moves(runs)):
            m.d.sync += [was.eq(op[mode]) for mode, was in self._was.items()]

        # Room in the FIFO is counted in beats of the port, as the widest rows take them.
        capacity = self._config.weight_fifo_rows * self._row_beats
        room = Signal(range(capacity + 1), init=capacity)
        m.d.sync += [self.fill.row.valid.eq(0), self.control.retired.eq(0), issue.ready.eq(0)]
        asked, faults = self._from_memory(m, start & ~op.from_buffer, room)
        read, fault = self._from_buffer(m, start & op.from_buffer, room)
        change = named(m, self.fill.freed * self._row_beats - (asked | read * self._row_beats))
        m.d.sync += room.eq(room + change)
        report(m, self.control.fault, *faults, fault)
        return m

    def _from_memory(self, m: Module, start: Value, room: Value) -> tuple[Value, list[Any]]:
        config, op = self._config, self.control.issue.payload
        pitch, narrow_beats = (
            config.weight_pitch,
            config.weight_pitch(1) // config.weight_port_bytes,
        )
        doubled = narrow_beats < self._row_beats  # a beat of bytes then takes two beats' room

        def in_bytes(rows: Value, size: int) -> Value:
            return rows.shift_left(pitch(size).bit_length() - 1)

        # The modes change a cycle before `start`, and this is first needed some cycles after it.
        run_bytes = staged(m, self._by_size(lambda size: in_bytes(op.depth + 1, size)))
        m.submodules.bursts = bursts = Bursts(
            config,
            width_bytes=config.weight_port_bytes,
            last_byte=self._by_size(lambda size: in_bytes(op.depth, size) | pitch(size) - 1),
            lasts=[op.runs],
            offset=Cursor(ADDRESS_BITS, op.offset, {0: run_bytes}),
            # A longer burst might never fit beside the part of a tile that is already there.
            max_beats=min(MAX_BURST_BEATS, config.array_size * narrow_beats),
        )
        m.d.comb += [
            bursts.start.eq(start),
            bursts.window.eq(self.windows[op.segment]),
            bursts.pc.eq(self.control.pc),
        ]
        with m.If(bursts.done):
            m.d.sync += self.control.issue.ready.eq(1)

        m.submodules.pieces = pieces = Skid(bursts.o.payload.shape())
        fork(m, bursts.o, pieces.i)
        piece, request = pieces.o.payload, self.memory.request
        unanswered = data.StructLayout({"final": 1, "pc": len(piece.note.pc)})
        m.submodules.notes = notes = Fifo(unanswered, bursts_in_flight(config))
        last_beat = piece.burst.last_beat
        if doubled:
            last_beat = Mux(self._was["floating"], last_beat, Cat(1, last_beat))
        fits = staged(m, pieces.o.valid & ~pieces.o.ready & (room > last_beat), reset=True)
        fork(m, pieces.o, request, notes.i, when=fits)
        m.d.comb += [
            pieces.i.payload.eq(bursts.o.payload),
            request.payload.eq(piece.burst),
            notes.i.payload.final.eq(piece.note.final),
            notes.i.payload.pc.eq(piece.note.pc),
        ]

        arrived, beat, row = self.memory.beat.valid, self.memory.beat.payload, self.fill.row
        part, ends_row = counted(m, self._row_beats, arrived, "part")
        if doubled:
            with m.If(arrived & ~self._was["floating"]):
                m.d.sync += part.eq(part + 2)
            ends_row = (part | ~self._was["floating"]).all()
        m.d.comb += notes.o.ready.eq(arrived & beat.last)
        with m.If(arrived):
            m.d.sync += [
                row.payload.eq(self._by_size(lambda size: self._appended(beat.data, pitch(size)))),
                row.valid.eq(ends_row),
                self.control.retired.eq(beat.last & notes.o.payload.final),
            ]
        faults = [
            (arrived & beat.error, Fault.BUS_ERROR, notes.o.payload.pc),
            relayed(bursts.fault),
        ]
        return Mux(moves(request), last_beat + 1, 0), faults

    def _from_buffer(self, m: Module, start: Value, room: Value) -> tuple[Value, Any]:
        config, op = self._config, self.control.issue.payload
        address = Cursor(signed(config.address_bits), op.address, dict(enumerate(op.strides)))
        rows = self._columns() if config.transposer else Nest([op.depth, op.runs], address=address)
        m.submodules.rows = rows
        flags = dict.fromkeys(["final"] + ["ends_row", "unused"] * config.transposer, 1)
        read = data.StructLayout({"location": location_layout(config), **flags})
        m.submodules.reads = reads = Skid(read)
        turn, request = rows.o.payload, self.buffer.request

        # The count is a cycle old, so the very last place is taken only after a pause.
        needed = Mux(moves(rows.o), 2 * self._row_beats, self._row_beats)
        has_room = staged(m, room >= needed, reset=True)
        fork(m, rows.o, reads.i, when=has_room)
        m.d.comb += [
            rows.start.eq(start),
            reads.i.payload.location.eq(locate(m, config, turn.address)),
            reads.i.payload.final.eq(turn.final),
            request.valid.eq(reads.o.valid),
            request.payload.eq(reads.o.payload.location),
            reads.o.ready.eq(request.ready),
        ]
        with m.If(moves(rows.o) & turn.final):
            m.d.sync += self.control.issue.ready.eq(1)
        final = delayed(m, reads.o.payload.final, READ_CYCLES, "final")
        reading = delayed(m, moves(request), READ_CYCLES, "reading", reset=True)
        with m.If(reading):
            m.d.sync += [
                self.fill.row.valid.eq(1),
                self.fill.row.payload.eq(self.buffer.data),
                self.control.retired.eq(final),
            ]
        takes_room, checked = moves(rows.o), rows.o.valid
        highest = self._by_size(lambda size: config.buffer_bytes - size * config.lanes)
        if config.transposer:
            transposed = self._was["transposed"]
            unused = named(m, transposed & (turn.column > op.width))
            m.d.comb += [
                reads.i.payload.ends_row.eq(turn.last[0]),
                reads.i.payload.unused.eq(unused),
            ]
            self._assemble(m, reading & transposed, reads.o.payload)
            takes_room, checked = takes_room & turn.last[0], checked & ~unused
            piece = self._by_size(lambda size: config.buffer_bytes - size * config.array_size)
            highest = Mux(transposed, piece, highest)
        stray = (turn.address < 0) | (turn.address > highest)
        return takes_room, (checked & stray, Fault.BUFFER_ADDRESS, self.control.pc)

    def _columns(self) -> Nest:
        """The walk over rows or, if transposed: arrays, their columns, tiles and runs."""
        config, op = self._config, self.control.issue.payload
        size, bits = config.array_size, config.array_size.bit_length() - 1
        inner = (config.arrays - 1, 0), (size - 1, op.depth), (op.depth[bits:], 0)
        tile_bytes = self._by_size(lambda operand_bytes: size * operand_bytes)
        strides = op.strides[0].shift_left(bits), op.strides[0], tile_bytes, op.strides[1]
        return Nest(
            [*(Mux(op.transposed, *lasts) for lasts in inner), op.runs],
            address=Cursor(signed(config.address_bits), op.address, dict(enumerate(strides))),
            column=Cursor(
                len(op.runs) + config.lanes.bit_length(), 0, {0: size, 1: 1, 3: config.lanes}
            ),
        )

    def _assemble(self, m: Module, arrives: Value, read: Any) -> None:
        """Put a row together from a column of each array."""
        config, row = self._config, self.fill.row
        ends_row = delayed(m, read.ends_row, READ_CYCLES, "ends_row")
        column = named(m, Mux(delayed(m, read.unused, READ_CYCLES, "unused"), 0, self.buffer.data))

        def appended(size: int) -> Value:
            return self._appended(column[: 8 * size * config.array_size], size * config.lanes)

        with m.If(arrives):
            m.d.sync += [row.valid.eq(ends_row), row.payload.eq(self._by_size(appended))]
