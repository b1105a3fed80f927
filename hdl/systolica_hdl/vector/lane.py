"""One lane of the vector unit."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import TABLE_ENTRIES
from ..isa import Function, Reduction, Term
from ..isa.latency import scale_cycles
from ..parts import floats
from ..parts.block import Block
from ..parts.pipeline import delayed, named, staged
from ..parts.ram import Ram
from .float_formula import FLOAT_CYCLES, FloatFormula
from .scale import Scale

INT32 = signed(32)

SLOTS = data.StructLayout({"bias": 1, "multiplier": 1, "shift": 1, "second": 1, "source": 1})
"""A lane's input registers, in the order in which they are fetched."""

TABLE_WRITE = data.StructLayout({"valid": 1, "entry": range(TABLE_ENTRIES), "data": INT32})

OPERANDS = ("source", "second", "result")


def formula_layout(bfloat16: bool = False) -> data.StructLayout:
    """What all lanes share during one instruction. A `narrow` operand is a bfloat16."""
    for_floats = {"function": 3, "arithmetic": 2, **{f"narrow_{name}": 1 for name in OPERANDS}}
    return data.StructLayout(
        {
            **dict.fromkeys(("bias", "multiplier", "offset", "low", "high"), INT32),
            "shift": 6,
            "from_second": len(Term),  # one bit for each `Term`
            "channel_bias": 1,
            "channel_scale": 1,
            "rounding": 2,
            "function": 2,
            "reduction": 2,
            **(for_floats if bfloat16 else {}),
        }
    )


def _leading_zeros(m: Module, value: Value) -> Value:
    if len(value) == 1:
        return ~value
    half = len(value) // 2
    low, high = _leading_zeros(m, value[:half]), _leading_zeros(m, value[half:])
    count = named(m, Mux(high[-1], Cat(low[:-1], ~low[-1], low[-1]), high))
    return count


class Lane(Block):
    """Computes `activate`'s formula for one element a cycle.

    `load` says which input register takes `word`; loading `source` starts an element, with the
    other registers as they are. Its `result` comes 14 cycles later, or 17 with `float_rounding`,
    and holds until the next. One cycle before that, `arriving` must be high, and `restart` too if
    the element begins a reduction. `formula` must hold still meanwhile. It never stalls.
    With `bfloat16` it has float arithmetic too, which takes the same time.
    """

    def __init__(self, *, float_rounding: bool, bfloat16: bool = False) -> None:
        super().__init__(
            {
                "formula": In(formula_layout(bfloat16)),
                "word": In(INT32),
                "load": In(SLOTS),
                "arriving": In(1),
                "restart": In(1),
                "result": Out(INT32),
                "table_write": In(TABLE_WRITE),
            }
        )
        self._float_rounding, self._bfloat16 = float_rounding, bfloat16

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        formula, load = self.formula, self.load
        source = staged(m, self._widened("source"), enable=load.source)
        second = staged(m, self._widened("second"), enable=load.second)
        channel_bias = staged(m, self.word, enable=load.bias)
        channel_multiplier = staged(m, self.word, enable=load.multiplier)
        channel_shift = staged(m, self.word[:6], enable=load.shift)

        def term(which: Term, second: Value, otherwise: Value) -> Value:
            return Mux(formula.from_second[which], second, otherwise)

        bias = term(Term.BIAS, second, Mux(formula.channel_bias, channel_bias, formula.bias))
        own_multiplier = Mux(formula.channel_scale, channel_multiplier, formula.multiplier)
        own_shift = Mux(formula.channel_scale, channel_shift, formula.shift)
        biased = staged(m, (source + bias)[:32])
        factor = term(Term.MULTIPLIER, second, own_multiplier)
        multiplier = staged(m, factor)
        shift = staged(m, term(Term.SHIFT, second[:6], own_shift))
        m.submodules.scale = scale = Scale(float_rounding=self._float_rounding)
        m.d.comb += [
            scale.value.eq(biased),
            scale.multiplier.eq(multiplier),
            scale.shift.eq(shift),
            scale.rounding.eq(formula.rounding),
        ]

        late = delayed(m, second, scale_cycles(self._float_rounding), "second")
        offset = staged(m, term(Term.OFFSET, late, formula.offset))
        later = staged(m, late)
        low = staged(m, term(Term.LOW, later, formula.low))
        high = delayed(m, term(Term.HIGH, later, formula.high), 2, "high")

        # Past 34 bits no offset can bring a value back between the clamps.
        near, far = scale.floor[:34].as_signed(), scale.floor[33:]
        moved = staged(m, near + offset + scale.up)
        far_below = staged(m, far[-1] & ~far.all())
        far_above = staged(m, ~far[-1] & far.any())
        raised = staged(m, Mux(~far_above & (far_below | (moved < low)), low, moved))
        too_high = staged(m, far_above)
        clamped = staged(m, Mux(too_high | (raised > high), high, raised)[:32].as_signed())

        if self._bfloat16:
            m.submodules.floats = unit = FloatFormula()
            m.d.comb += [
                unit.source.eq(source),
                unit.bias.eq(bias),
                unit.multiplier.eq(factor),
                unit.offset.eq(term(Term.OFFSET, second, formula.offset)),
                unit.low.eq(term(Term.LOW, second, formula.low)),
                unit.high.eq(term(Term.HIGH, second, formula.high)),
                unit.arithmetic.eq(formula.arithmetic),
                unit.function.eq(formula.function),
            ]
            lag = scale_cycles(self._float_rounding) + 4 - FLOAT_CYCLES
            real = delayed(m, unit.result, lag, "real")
            clamped = named(m, Mux(formula.arithmetic.any(), real.as_signed(), clamped))

        self._reduce(m, self._function(m, clamped))
        return m

    def _widened(self, operand: str) -> Value:
        if not self._bfloat16:
            return self.word
        return Mux(
            self.formula[f"narrow_{operand}"], self.word.shift_left(16)[:32].as_signed(), self.word
        )

    def _reduce(self, m: Module, value: Value) -> None:
        formula = self.formula
        total = Signal(INT32, reset_less=True)
        with m.If(self.arriving):
            with m.If(~self.restart & (formula.reduction == Reduction.SUM)):
                m.d.sync += total.eq(total + value)
            with m.Elif(self.restart | (value > total)):
                m.d.sync += total.eq(value)
        m.d.comb += self.result.eq(total)
        if self._bfloat16:
            added, greater = floats.add(m, total, value), floats.extreme(m, total, value)
            with m.If(self.arriving & ~self.restart & formula.arithmetic.any()):
                m.d.sync += total.eq(Mux(formula.reduction == Reduction.SUM, added, greater))
            narrowed = floats.to_bfloat16(m, total)
            with m.If(formula.narrow_result):
                m.d.comb += self.result.eq(narrowed)

    def _function(self, m: Module, clamped: Value) -> Value:
        """The table's entry, the leading zeros or the value itself, 3 cycles later."""
        function = self.formula.function
        m.submodules.lookup = table = Ram(rows=TABLE_ENTRIES, word_bits=32)
        m.d.comb += [
            table.read_enable.eq(function == Function.LOOKUP),
            table.read_row.eq(clamped),
            table.write_enable.eq(self.table_write.valid),
            table.write_row.eq(self.table_write.entry),
            table.write_data.eq(self.table_write.data),
        ]
        plain = staged(m, clamped)
        zeros = staged(m, _leading_zeros(m, clamped.as_unsigned()))
        computed = staged(m, Mux(function == Function.LEADING_ZEROS, zeros, plain)[:32])
        entry = staged(m, table.read_data)
        value = staged(m, Mux(function == Function.LOOKUP, entry, computed).as_signed())
        return value
