"""Pipeline registers, delay lines, and small combinational helpers.

Data registers have no reset, which saves area. The valid bits beside them ask for one with `reset`.

A 7-series flip-flop's enable and reset are active high, and Yosys gives each bit of a register its
own inverter if they are not. So a flag that enables or clears a wide register is stored in that
sense, as `empty` and not `full`, and `masked` zeroes a value whose flag is not.
"""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from .block import Block, shared

_SECTION_CYCLES = 16
"""Long delay lines are chains of sections this long, which the Verilog defines only once."""


def registered(m: Module, value: Any, *, enable: Any = None, reset: bool = False) -> Any:
    """A register that takes `value` at each clock edge, or only at those with `enable`.

    In waveforms and Verilog it has the name of the variable that the caller assigns it to.
    """
    register = Signal.like(value, reset_less=not reset, src_loc_at=1)
    if enable is None:
        m.d.sync += register.eq(value)
    else:
        with m.If(enable):
            m.d.sync += register.eq(value)
    return register


def wire(m: Module, value: Any) -> Any:
    """A wire that carries `value`, named as `registered` names a register.

    Amaranth builds an expression again at each use. The logic behind a wire is built once.
    """
    wire = Signal.like(value, src_loc_at=1)
    m.d.comb += wire.eq(value)
    return wire


def delay_taps(m: Module, value: Any, cycles: int, name: str, *, reset: bool = False) -> list[Any]:
    """A delay line of registers called NAME_1, NAME_2 and so on. Item k is `value` k cycles ago."""
    taps = [value]
    for cycle in range(cycles):
        taps.append(Signal.like(value, name=f"{name}_{cycle + 1}", reset_less=not reset))
        m.d.sync += taps[-1].eq(taps[-2])
    return taps


def delayed(m: Module, value: Any, cycles: int, name: str, *, reset: bool = False) -> Any:
    """`value` after a delay line of `cycles` registers."""
    return delay_taps(m, value, cycles, name, reset=reset)[-1]


class Delay(Block):
    """A delay line: `o` is `i`, `cycles` later."""

    def __init__(self, *, width: int, cycles: int) -> None:
        super().__init__({"i": In(width), "o": Out(width)})
        self._cycles = cycles

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.o.eq(delayed(m, self.i, self._cycles, "stage"))
        return m


class Skew(Block):
    """Delay lines that delay lane k by k cycles, or by `lanes - 1 - k` if `reverse`."""

    def __init__(self, *, width: int, lanes: int, reverse: bool = False) -> None:
        super().__init__({"i": In(width * lanes), "o": Out(width * lanes)})
        self._width, self._lanes, self._reverse = width, lanes, reverse

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        outputs = []
        for lane in range(self._lanes):
            value = self.i.word_select(lane, self._width)
            sections, rest = divmod(
                self._lanes - 1 - lane if self._reverse else lane, _SECTION_CYCLES
            )
            for section in range(sections):
                delay = shared(platform, Delay, width=self._width, cycles=_SECTION_CYCLES)
                m.submodules[f"lane{lane}_{section}"] = delay
                m.d.comb += delay.i.eq(value)
                value = delay.o
            outputs.append(delayed(m, value, rest, f"lane{lane}"))
        m.d.comb += self.o.eq(Cat(outputs))
        return m


def masked(value: Any, keep: Value) -> Value:
    """`value` if `keep`, and else 0: a gate that can share a LUT with the logic before it."""
    value = Value.cast(value)
    return value.as_unsigned() & keep.replicate(len(value))


def one_hot_mux(cases: Any) -> Value:
    """An AND-OR mux of (condition, value) pairs, at most one of them true. If none is, 0."""
    terms = [Mux(condition, value, 0) for condition, value in cases]
    while len(terms) > 1:
        terms = [*terms[2:], terms[0] | terms[1]]
    return terms[0]


def binary_mux(index: Any, values: Sequence[Any]) -> Value:
    """`values[index]`, as a tree of muxes. An index past the end gives any of them.

    A 6-input LUT holds four values and their index, but only three with one-hot conditions and
    then needs another to join them. So a wide mux is smallest with an index from a register.
    """
    level = list(values)
    for bit in index:
        pairs = [level[k : k + 2] for k in range(0, len(level), 2)]
        level = [Mux(bit, pair[1], pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
    return Value.cast(level[0])


def index_of(one_hot: Any) -> Value:
    """The position of the bit that is set. If none is, 0."""
    return one_hot_mux((bit, k) for k, bit in enumerate(one_hot))


def wrapping_counter(m: Module, period: int, step: Value, name: str) -> tuple[Value, Value]:
    """A counter of `step`s modulo `period`, a power of two, and whether it is at its last value."""
    if period == 1:
        return Const(0), Const(1)
    index = Signal(range(period), name=name)
    with m.If(step):
        m.d.sync += index.eq(index + 1)
    return index, index.all()


def mask_below(count: Value, lanes: int) -> Value:
    """A mask of the lanes whose index is below `count`, which may be negative or too large."""
    bits = lanes.bit_length() - 1
    every = (1 << lanes) - 1
    mask = Mux(count[bits:].any(), every, ~(every << count[:bits])[:lanes])
    return Mux(count[-1], 0, mask) if count.shape().signed else mask


def mask_through(last: Value, lanes: int) -> Value:
    """A mask of the lanes from 0 to `last`."""
    return ~(((1 << lanes) - 2) << last)[:lanes]


def sign_extended(value: Value, bits: int) -> Value:
    """`value` sign-extended to `bits`."""
    return Cat(value, value[-1].replicate(bits - len(value))).as_signed()
