"""A UART: 8 data bits, no parity, 1 stop bit."""

import math
from numbers import Real
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from ..errors import SystolicaError
from ..parts.block import Block
from ..parts.streams import flow, stream_of

MIN_CYCLES_PER_BIT = 4
_MIN_PHASE_BITS = 16
_LINE_BITS = 10


def require_bit_period(cycles_per_bit: float) -> None:
    """Refuse a bit period that the UART cannot keep."""
    if not isinstance(cycles_per_bit, Real) or not math.isfinite(cycles_per_bit):
        raise SystolicaError(f"cycles_per_bit must be a finite number, not {cycles_per_bit!r}")
    if cycles_per_bit < MIN_CYCLES_PER_BIT:
        raise SystolicaError(
            f"the UART needs {MIN_CYCLES_PER_BIT} cycles a bit, not {float(cycles_per_bit):.3g}; "
            "raise clock_mhz or cycles_per_bit"
        )


def _bit_clock(m: Module, cycles_per_bit: float, running: Value, first: float) -> Value:
    """A pulse `first` cycles after `running` rises, and then one for each bit.

    It adds up a phase, so the rate is right on average at any clock frequency.
    """
    # With twice the period's bits, rounding the step moves a bit's end by at most half a cycle.
    phase_bits = max(_MIN_PHASE_BITS, 2 * math.ceil(cycles_per_bit).bit_length())
    step = round((1 << phase_bits) / cycles_per_bit)
    phase, tick = Signal(phase_bits), Signal()
    with m.If(running):
        m.d.sync += Cat(phase, tick).eq(phase + step)
    with m.Else():
        m.d.sync += Cat(phase, tick).eq((1 << phase_bits) - round(first * step))
    return tick


class _UartHalf(Block):
    def __init__(self, ports: dict[str, Any], cycles_per_bit: float) -> None:
        require_bit_period(cycles_per_bit)
        super().__init__(ports)
        self._cycles_per_bit = cycles_per_bit


class UartReceiver(_UartHalf):
    """Samples each bit of the asynchronous `rx` in its middle.

    A byte is on `o` 3 cycles after the middle of its stop bit, unless that bit is low. A start bit
    that does not last to its middle is a glitch, and is ignored.
    """

    def __init__(self, *, cycles_per_bit: float) -> None:
        super().__init__({"rx": In(1, init=1), "o": Out(flow(8))}, cycles_per_bit)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        line, was_high, receiving = Signal(init=1), Signal(), Signal()
        m.submodules.synchronizer = FFSynchronizer(self.rx, line, init=1)
        # Seeing the edge takes between 1 and 2 cycles of the half bit.
        tick = _bit_clock(m, self._cycles_per_bit, receiving, self._cycles_per_bit / 2 - 1.5)
        index = Signal(range(_LINE_BITS))
        m.d.sync += [was_high.eq(line), self.o.valid.eq(0)]
        with m.If(~receiving):
            m.d.sync += [receiving.eq(was_high & ~line), index.eq(0)]
        with m.Elif(tick):
            m.d.sync += index.eq(index + 1)
            with m.If(index == 0):
                m.d.sync += receiving.eq(~line)
            with m.Elif(index == _LINE_BITS - 1):
                m.d.sync += [receiving.eq(0), self.o.valid.eq(line)]
            with m.Else():
                m.d.sync += self.o.payload.eq(Cat(self.o.payload[1:], line))
        return m


class UartTransmitter(_UartHalf):
    """A byte's start bit is on `tx` 1 cycle after it is taken, and the next 10 bits after that."""

    def __init__(self, *, cycles_per_bit: float) -> None:
        super().__init__({"i": In(stream_of(8)), "tx": Out(1, init=1)}, cycles_per_bit)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        sending, bits = Signal(), Signal(8, reset_less=True)
        tick = _bit_clock(m, self._cycles_per_bit, sending, self._cycles_per_bit - 1.5)
        index = Signal(range(_LINE_BITS))
        m.d.comb += self.i.ready.eq(~sending)
        with m.If(~sending):
            m.d.sync += [
                sending.eq(self.i.valid),
                self.tx.eq(~self.i.valid),
                bits.eq(self.i.payload),
                index.eq(0),
            ]
        with m.Elif(tick):
            m.d.sync += [
                Cat(self.tx, bits).eq(Cat(bits, 1)),
                index.eq(index + 1),
                sending.eq(index != _LINE_BITS - 1),
            ]
        return m
