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
from ..parts.pipeline import delayed, registered, wire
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
    count = wire(m, Mux(high[-1], Cat(low[:-1], ~low[-1], low[-1]), high))
    return count


class Lane(Block):
    """Computes `activate`'s formula for one element a cycle, and never stalls.

    The pipeline adds the bias, multiplies and shifts, adds the offset, clamps, applies the
    function, and reduces. With `bfloat16`, a float32 pipeline of the same latency runs beside the
    integer one.

    `load` says which input register takes `word`. Loading `source` starts an element, with the
    other registers as they are. Its `result` comes 14 cycles later, or 17 with `float_rounding`,
    and holds until the next. One cycle before that, `arriving` must be high, and `restart` too if
    the element begins a reduction. `formula` must be stable meanwhile.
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
        source = registered(m, self._widened("source"), enable=load.source)
        second = registered(m, self._widened("second"), enable=load.second)
        channel_bias = registered(m, self.word, enable=load.bias)
        channel_multiplier = registered(m, self.word, enable=load.multiplier)
        channel_shift = registered(m, self.word[:6], enable=load.shift)

        # A term comes from `second`, or else from the channel block, or else from the instruction.
        own_bias = Mux(formula.channel_bias, channel_bias, formula.bias)
        own_multiplier = Mux(formula.channel_scale, channel_multiplier, formula.multiplier)
        own_shift = Mux(formula.channel_scale, channel_shift, formula.shift)
        bias = self._term(Term.BIAS, second, own_bias)
        multiplier = self._term(Term.MULTIPLIER, second, own_multiplier)
        shift = self._term(Term.SHIFT, second[:6], own_shift)

        scale = self._bias_and_scale(m, source, bias, multiplier, shift)
        clamped = self._offset_and_clamp(m, scale, second)
        if self._bfloat16:
            float_result = self._float_pipeline(m, source, second, bias, multiplier)
            clamped = wire(m, Mux(formula.arithmetic.any(), float_result.as_signed(), clamped))
        self._reduce(m, self._function(m, clamped))
        return m

    def _term(self, which: Term, second: Value, otherwise: Value) -> Value:
        """`second` if the instruction takes this term from its second operand."""
        return Mux(self.formula.from_second[which], second, otherwise)

    def _bias_and_scale(
        self, m: Module, source: Value, bias: Value, factor: Value, distance: Value
    ) -> Scale:
        """Add the `Scale` that computes `(source + bias) · factor / 2^distance`."""
        biased = registered(m, (source + bias)[:32])
        multiplier = registered(m, factor)
        shift = registered(m, distance)
        m.submodules.scale = scale = Scale(float_rounding=self._float_rounding)
        m.d.comb += [
            scale.value.eq(biased),
            scale.multiplier.eq(multiplier),
            scale.shift.eq(shift),
            scale.rounding.eq(self.formula.rounding),
        ]
        return scale

    def _offset_and_clamp(self, m: Module, scale: Scale, second: Value) -> Value:
        """`min(max(scaled + offset, low), high)`, 3 cycles after `scale`'s result."""
        formula = self.formula
        second_for_offset = delayed(m, second, scale_cycles(self._float_rounding), "second")
        offset = registered(m, self._term(Term.OFFSET, second_for_offset, formula.offset))
        second_for_clamp = registered(m, second_for_offset)
        low = registered(m, self._term(Term.LOW, second_for_clamp, formula.low))
        high = delayed(m, self._term(Term.HIGH, second_for_clamp, formula.high), 2, "high")

        # No offset can bring a value of over 34 bits back between the clamps, so 34 bits are added.
        low_bits, high_bits = scale.floor[:34].as_signed(), scale.floor[33:]
        with_offset = registered(m, low_bits + offset + scale.up)
        far_below = registered(m, high_bits[-1] & ~high_bits.all())
        far_above = registered(m, ~high_bits[-1] & high_bits.any())
        raised = registered(
            m, Mux(~far_above & (far_below | (with_offset < low)), low, with_offset)
        )
        too_high = registered(m, far_above)
        clamped = registered(m, Mux(too_high | (raised > high), high, raised)[:32].as_signed())
        return clamped

    def _float_pipeline(
        self, m: Module, source: Value, second: Value, bias: Value, multiplier: Value
    ) -> Value:
        """The same steps in float32, delayed to finish with the integer pipeline."""
        formula = self.formula
        m.submodules.floats = unit = FloatFormula()
        m.d.comb += [
            unit.source.eq(source),
            unit.bias.eq(bias),
            unit.multiplier.eq(multiplier),
            unit.offset.eq(self._term(Term.OFFSET, second, formula.offset)),
            unit.low.eq(self._term(Term.LOW, second, formula.low)),
            unit.high.eq(self._term(Term.HIGH, second, formula.high)),
            unit.arithmetic.eq(formula.arithmetic),
            unit.function.eq(formula.function),
        ]
        integer_cycles = 1 + scale_cycles(self._float_rounding) + 3  # bias, scale, offset and clamp
        return delayed(m, unit.result, integer_cycles - FLOAT_CYCLES, "float_result")

    def _widened(self, operand: str) -> Value:
        """`word`, converted to float32 if this operand is a bfloat16."""
        if not self._bfloat16:
            return self.word
        return Mux(
            self.formula[f"narrow_{operand}"], self.word.shift_left(16)[:32].as_signed(), self.word
        )

    def _reduce(self, m: Module, value: Value) -> None:
        """Drive `result` with the running sum or maximum. Without a reduction, every value restarts
        it.
        """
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
        """The table's entry, the count of leading zeros or the value itself, 3 cycles later."""
        function = self.formula.function
        m.submodules.lookup = table = Ram(rows=TABLE_ENTRIES, word_bits=32)
        m.d.comb += [
            table.read_enable.eq(function == Function.LOOKUP),
            table.read_row.eq(clamped),
            table.write_enable.eq(self.table_write.valid),
            table.write_row.eq(self.table_write.entry),
            table.write_data.eq(self.table_write.data),
        ]
        plain = registered(m, clamped)
        zeros = registered(m, _leading_zeros(m, clamped.as_unsigned()))
        computed = registered(m, Mux(function == Function.LEADING_ZEROS, zeros, plain)[:32])
        entry = registered(m, table.read_data)
        value = registered(m, Mux(function == Function.LOOKUP, entry, computed).as_signed())
        return value
