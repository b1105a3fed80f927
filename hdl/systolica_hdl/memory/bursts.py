"""The burst generator, which turns a strided transfer into bursts on the memory bus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..interfaces.engine import FAULT, report_fault
from ..interfaces.memory import burst_layout, window_layout
from ..isa import Fault
from ..isa.words import PC_BITS
from ..parts.block import Block
from ..parts.loop_nest import LoopNest, LoopVariable
from ..parts.pipeline import mask_below, mask_through, registered, wire
from ..parts.streams import fires, stream_of


def tagged_burst_layout(config: Config, width_bytes: int) -> data.StructLayout:
    """A burst, with the `tag` that its engine keeps until the burst's beats have moved."""
    return data.StructLayout(
        {
            "burst": burst_layout(config),
            "tag": data.StructLayout(
                {
                    "address": config.address_bits,  # in the buffer, of the first beat's byte 0
                    "first_byte": range(width_bytes),  # in the first beat
                    "last_byte": range(width_bytes),  # in the last beat
                    "final": 1,  # the last burst of its instruction
                    "pc": PC_BITS,
                }
            ),
        }
    )


def offset_variable(config: Config, op: Any, strides: Sequence[Value]) -> LoopVariable:
    """The offset of each of an instruction's runs in its window."""
    first = Cat(op.offset, op.offset_high) if config.long_addresses else op.offset
    return LoopVariable(config.bus_address_bits, first, dict(enumerate(strides)))


def beat_mask(tag: Any, first: Value, last: Value, width_bytes: int) -> Value:
    """The byte enables of a beat. Only a burst's `first` and `last` beat can be partial."""
    skipped = Mux(first, mask_below(tag.first_byte, width_bytes), 0)
    return ~skipped & Mux(last, mask_through(tag.last_byte, width_bytes), (1 << width_bytes) - 1)


@dataclass(frozen=True)
class _Run:
    """The registers of a run that waits to be cut into bursts."""

    start: Value  # the first byte's address in external memory
    end_offset: Value  # the last byte's offset in the window
    span: Value  # from the start of the first beat to the last byte
    address: Value  # the first byte's address in the buffer
    end_address: Value  # the last byte's
    final: Value


class BurstGenerator(Block):
    """Cuts runs of `last_byte + 1` consecutive bytes into aligned bursts of whole beats.

    A loop nest with these `last_indices` gives one run in each iteration. `offset` is the run's
    place in `window` of external memory, and `address`, if given, its place in the unified buffer.
    A run that leaves either is a fault, and neither it nor any later run is sent. The arguments
    must be stable from `start` to `done`.

    The first burst is on `o` 5 cycles after `start`, and then one every 2 cycles. It stalls while
    `o` is not ready.
    """

    def __init__(
        self,
        config: Config,
        *,
        width_bytes: int,
        last_byte: Value,
        last_indices: Sequence[Value],
        offset: LoopVariable,
        address: LoopVariable | None = None,
        max_beats: int | None = None,
    ) -> None:
        super().__init__(
            {
                "start": In(1),
                "done": Out(1),
                "window": In(window_layout(config)),
                "pc": In(PC_BITS),
                "fault": Out(FAULT),
                "o": Out(stream_of(tagged_burst_layout(config, width_bytes))),
            }
        )
        self._config, self._width_bytes = config, width_bytes
        self._max_beats = max_beats or config.burst_beats
        self._last_byte, self._last_indices = last_byte, last_indices
        self._variables = {"offset": offset}
        if address is not None:
            self._variables["address"] = address
        self._lane_bits = width_bytes.bit_length() - 1

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        empty = Signal(init=1)
        held = wire(m, ~empty)  # a run waits to be cut
        take = Signal()  # the cutter can take it
        m.submodules.runs = runs = LoopNest(self._last_indices, **self._variables)
        window = registered(m, self.window)
        run = self._hold_run(m, runs.o.payload, window, enable=empty)
        m.d.comb += [
            runs.start.eq(self.start),
            runs.o.ready.eq(empty),
            self.done.eq(held & take & run.final),
        ]
        m.d.sync += empty.eq(Mux(empty, ~runs.o.valid, take))
        self._cut(m, run, window, held, take)
        return m

    def _hold_run(self, m: Module, run: Any, window: Any, *, enable: Value) -> _Run:
        """Register where a run starts and ends, in both memories."""
        if "address" in self._variables:
            run_address = run.address
        else:
            run_address = Signal(signed(self._config.address_bits))
        start = registered(m, window.base + run.offset, enable=enable)
        end_offset = registered(m, run.offset + self._last_byte, enable=enable)
        span = registered(m, run.offset[: self._lane_bits] + self._last_byte, enable=enable)
        address = registered(m, run_address, enable=enable)
        end_address = registered(m, run_address + self._last_byte, enable=enable)
        final = registered(m, run.final, enable=enable)
        return _Run(start, end_offset, span, address, end_address, final)

    def _check_bounds(self, m: Module, run: _Run, window: Any, take: Value) -> tuple[Value, Value]:
        """Whether the run being cut leaves its window, and whether it leaves the buffer."""
        off_window = registered(m, run.end_offset >= window.size, enable=take)
        beyond = (run.address < 0) | (run.end_address >= self._config.buffer_bytes)
        off_buffer = registered(m, beyond & ("address" in self._variables), enable=take)
        return off_window, off_buffer

    def _cut(self, m: Module, run: _Run, window: Any, held: Value, take: Signal) -> None:
        """Send a run as bursts. Each one's length is found in one cycle and offered in the next."""
        lane_bits = self._lane_bits
        cutting = Signal()
        beat = Signal(len(window.base) - lane_bits, reset_less=True)  # the next one's address
        beats_after = Signal(max(len(run.span) - lane_bits, 1), reset_less=True)
        tag: Any = Signal.like(self.o.payload.tag, name="tag", reset_less=True)
        to_boundary = ~beat[: self._max_beats.bit_length() - 1]
        ends_run = registered(m, beats_after <= to_boundary)
        last_beat = wire(m, Mux(ends_run, beats_after, to_boundary)[: len(to_boundary)])
        out, sent = self.o.payload, fires(self.o)
        m.d.comb += [
            out.burst.address.eq(beat.shift_left(lane_bits)),
            out.burst.last_beat.eq(last_beat),
            out.tag.eq(tag),
            out.tag.last_byte.eq(Mux(ends_run, tag.last_byte, self._width_bytes - 1)),
            out.tag.final.eq(tag.final & ends_run),
        ]
        m.d.comb += take.eq(~cutting | sent & ends_run)

        off_window, off_buffer = self._check_bounds(m, run, window, take)
        report_fault(
            m,
            self.fault,
            (cutting & off_window, Fault.MEMORY_ADDRESS, tag.pc),
            (cutting & off_buffer, Fault.BUFFER_ADDRESS, tag.pc),
        )
        m.d.sync += self.o.valid.eq(cutting & ~sent & ~off_window & ~off_buffer)

        with m.If(take):
            m.d.sync += [
                cutting.eq(held),
                beat.eq(run.start[lane_bits:]),
                beats_after.eq(run.span[lane_bits:]),
                tag.address.eq(run.address - run.start[:lane_bits]),
                tag.first_byte.eq(run.start),
                tag.last_byte.eq(run.span),
                tag.final.eq(run.final),
                tag.pc.eq(self.pc),
            ]
        with m.Elif(sent):
            beats = to_boundary + 1
            m.d.sync += [
                beat.eq(beat + beats),
                beats_after.eq(beats_after - beats),
                tag.address.eq(tag.address + beats.shift_left(lane_bits)),
                tag.first_byte.eq(0),
            ]
