"""The weight unpacker, which turns a stream of packed bytes into rows of weights.

`isa/packing.py` has the format. There are three pipeline stages: one finds a row's bytes in the
stream, the next cuts them into groups, and the last expands each group to 8 weights.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from ..config import Config
from ..isa.geometry import ceil_div
from ..isa.latency import OPEN_WEIGHT_READS, UNPACK_CYCLES, packed_fifo_rows
from ..isa.packing import (
    CODE_BITS,
    GROUP_BYTES,
    GROUP_WEIGHTS,
    SPARSE_CODE,
    groups_per_row,
    header_bytes,
)
from ..parts.block import Block, shared
from ..parts.loop_nest import LoopNest
from ..parts.pipeline import delayed, registered, wire
from ..parts.streams import Fifo, fires, first_cycle, flow, stream_of

SHAPE = data.StructLayout({"depth": 16, "runs": 16, "code": CODE_BITS})
"""A stream unpacks to `runs + 1` matrices of `depth + 1` rows. It has headers if `code` is 0, and
otherwise that is the code of all its groups."""


def row_layout(bits: int) -> data.StructLayout:
    """A row, packed or not, and whether it is the last of its instruction."""
    return data.StructLayout({"bytes": bits, "final": 1})


def _by_code(code: Value, table: list[int], bits: int) -> Value:
    return Const(sum(entry << bits * k for k, entry in enumerate(table))).word_select(code, bits)


class Unpacker(Block):
    """For each `shape`, unpacks the rows on `packed`, up to a final one, into that many `rows`.

    It takes a packed row and gives an unpacked one in each cycle, so the side with more rows sets
    the pace. A row comes 8 cycles after the last packed row that it may need. Bytes that a stream
    lacks count as zeros, and those that it has to spare are dropped.

    `packed` cannot be stalled. Its sender counts the free places of a FIFO, and `freed` pulses for
    each row that leaves that. The unpacker stalls while `has_room` is low, and `claimed` pulses for
    each row that it begins.
    """

    def __init__(self, config: Config) -> None:
        self._row = row_layout(8 * config.lanes)
        super().__init__(
            {
                "shape": In(stream_of(SHAPE)),
                "packed": In(flow(self._row)),
                "freed": Out(1),
                "has_room": In(1),
                "claimed": Out(1),
                "rows": Out(flow(self._row)),
            }
        )
        self._config, self._groups = config, groups_per_row(config)
        self._header_bytes = header_bytes(config)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(self._row, packed_fifo_rows(self._config), block_ram=True)
        m.d.comb += [fifo.i.valid.eq(self.packed.valid), fifo.i.payload.eq(self.packed.payload)]
        m.d.sync += self.freed.eq(fires(fifo.o))
        wanted, fixed_code = self._count_rows(m)
        stored, codes, has_header = self._find_row(m, fifo.o, wanted, fixed_code)

        # A group's bytes begin where those of the header and of the groups before it end.
        start: Value = Mux(has_header, self._header_bytes, 0)
        if self._groups > 1:
            after_header = stored[8 * self._header_bytes :]
            groups = wire(m, Mux(has_header, after_header, stored[: len(after_header)]))
            stored, start = groups, Const(0)
        weights = []
        for k in range(self._groups):
            m.submodules[f"group{k}"] = group = shared(platform, GroupDecoder)
            code = codes.word_select(k, CODE_BITS)
            m.d.comb += [group.code.eq(code), group.stored.eq(stored >> start.shift_left(3))]
            weights.append(group.weights)
            start = wire(m, (start + self._length(code))[: (8 * k + 8).bit_length()])

        m.d.comb += [
            self.claimed.eq(fires(wanted)),
            self.rows.valid.eq(delayed(m, self.claimed, UNPACK_CYCLES, "valid", reset=True)),
            self.rows.payload.final.eq(delayed(m, wanted.payload.final, UNPACK_CYCLES, "final")),
            self.rows.payload.bytes.eq(Cat(weights)),
        ]
        return m

    def _length(self, code: Value) -> Value:
        return _by_code(code, list(GROUP_BYTES), GROUP_WEIGHTS.bit_length())

    def _count_rows(self, m: Module) -> tuple[Any, Value]:
        """A stream with an iteration for each row that is to be unpacked, and their shape's code.

        The code may be a cycle late, since the window takes longer than that to fill.
        """
        m.submodules.shapes = shapes = Fifo(SHAPE, OPEN_WEIGHT_READS + 1)
        connect(m, flipped(self.shape), shapes.i)
        m.submodules.loops = loops = LoopNest([shapes.o.payload.depth, shapes.o.payload.runs])
        m.d.comb += [
            loops.start.eq(first_cycle(m, shapes.o)),
            shapes.o.ready.eq(fires(loops.o) & loops.o.payload.final),
        ]
        fixed_code = registered(m, shapes.o.payload.code)
        return loops.o, fixed_code

    def _find_row(
        self, m: Module, packed: Any, wanted: Any, fixed_code: Value
    ) -> tuple[Value, Value, Value]:
        """Slide a window over the stream, by a row's stored bytes in each step.

        Returns registers with those bytes, the row's codes, and whether a header comes first.
        """
        lanes, header, groups = self._config.lanes, self._header_bytes, self._groups
        longest = header + GROUP_WEIGHTS * groups
        window_bytes = lanes * ceil_div(lanes - 1 + longest, lanes)
        window = Signal(8 * window_bytes, reset_less=True)
        position = Signal(range(window_bytes + 1), init=window_bytes)  # of the row's first byte
        codes = Signal(8 * header + CODE_BITS * (groups == 1))  # this row's, then later ones
        header_due = Signal(init=1)  # always, unless two rows share one
        knows_codes = Signal()  # the first header has been read, as that of rows with no bytes
        is_fixed = wire(m, fixed_code.any())
        has_header = wire(m, header_due & ~is_fixed)
        primed = wire(m, knows_codes | is_fixed)
        ended = Signal()  # the stream's final row has left the FIFO

        lane_bits = lanes.bit_length() - 1
        stored = wire(m, (window >> position[:lane_bits].shift_left(3))[: 8 * longest])
        row_codes = wire(
            m, Mux(is_fixed, fixed_code.replicate(groups), codes[: CODE_BITS * groups])
        )
        length = Mux(has_header, header, 0) + sum(
            self._length(row_codes.word_select(k, CODE_BITS)) for k in range(groups)
        )
        in_window = position[lane_bits:] == 0
        at_final = wire(m, in_window & primed & wanted.valid & wanted.payload.final)
        m.d.comb += wanted.ready.eq(in_window & primed & self.has_room & (ended | ~at_final))
        step = wire(m, Mux(primed, fires(wanted), in_window))
        moved = wire(m, Mux(step, position + length, position)[: len(position)])

        # The final row waits in the window until the rest of its stream has been dropped.
        slides = wire(m, moved[lane_bits:].any() & (packed.valid | ended) & ~at_final)
        m.d.comb += packed.ready.eq(~ended & (slides | at_final))
        with m.If(fires(packed)):
            m.d.sync += ended.eq(packed.payload.final)
        with m.If(slides):
            m.d.sync += window.eq(Cat(window[8 * lanes :], Mux(ended, 0, packed.payload.bytes)))
        m.d.sync += position.eq(moved - Mux(slides, lanes, 0))

        with m.If(step & at_final):
            m.d.sync += [
                each.eq(each.init) for each in (position, codes, header_due, knows_codes, ended)
            ]
        with m.Elif(step):
            if groups > 1:
                m.d.sync += [codes.eq(stored), knows_codes.eq(1)]
            else:
                later_codes = Cat(codes[CODE_BITS : 2 * CODE_BITS], stored)
                m.d.sync += [
                    codes.eq(Mux(has_header, later_codes, codes[CODE_BITS:])),
                    header_due.eq(~header_due),
                    knows_codes.eq(knows_codes | ~header_due),
                ]
        found = registered(m, stored, enable=step)
        found_codes = registered(m, row_codes, enable=step)
        found_header = registered(m, has_header, enable=step)
        return found, found_codes, found_header


class GroupDecoder(Block):
    """Expands the group that `stored` begins with to its 8 `weights`, 2 cycles later."""

    def __init__(self) -> None:
        super().__init__(
            {
                "code": In(CODE_BITS),
                "stored": In(data.ArrayLayout(8, GROUP_WEIGHTS)),
                "weights": Out(data.ArrayLayout(8, GROUP_WEIGHTS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # Bytes past the group's own become zeros.
        masks = [(1 << length) - 1 for length in GROUP_BYTES]
        is_own = wire(m, _by_code(self.code, masks, GROUP_WEIGHTS))
        own = registered(m, Cat(Mux(is_own[k], byte, 0) for k, byte in enumerate(self.stored)))
        has_plane = registered(m, is_own[1:])
        sparse = registered(m, self.code >= SPARSE_CODE)
        first, rest = own[:8], own[8:]

        weights = []
        for k in range(GROUP_WEIGHTS):
            sign = marked = first[k]
            low_bits = (Mux(has, rest[8 * bit + k], sign) for bit, has in enumerate(has_plane))
            marked_before = wire(m, sum(first[:k], Const(0))[: max(1, k.bit_length())])
            kept = Mux(marked, rest[: 8 * k + 8].word_select(marked_before, 8), 0)
            weights.append(Mux(sparse, kept, Cat(*low_bits, sign)))
        expanded = registered(m, Cat(weights))
        m.d.comb += self.weights.eq(expanded)
        return m
