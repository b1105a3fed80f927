"""One lane of the vector unit."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import TABLE_ENTRIES
from ..isa import Function, Reduction, Rounding, Term
from ..isa.latency import FLOAT_DETOUR_CYCLES, function_cycles, scale_cycles
from ..parts import floats
from ..parts.block import Block
from ..parts.pipeline import binary_mux, delay_taps, delayed, registered, wire
from ..parts.ram import Ram
from .float_formula import FLOAT_CYCLES, FloatFormula
from .scale import Scale, sum_with_carry

INT32 = signed(32)

TERMS = tuple(term.name.lower() for term in Term if term != Term.NONE)

LOADS = data.StructLayout(dict.fromkeys((*TERMS, "source"), 1))
"""A bit for each of a lane's input registers."""

TABLE_WRITE = data.StructLayout({"valid": 1, "entry": range(TABLE_ENTRIES), "data": INT32})


def mode_layout(bfloat16: bool = False, parts: int = 1) -> data.StructLayout:
    """What to do with an element. It travels down the pipeline beside it.

    `restart` begins a reduction, and `narrow_result` rounds to bfloat16. A lane that serves several
    `parts` of a vector is told which `part` a word belongs to, or that it is for `every_part`.
    """
    fields: dict[str, Any] = {"rounding": 2, "function": 2, "reduction": 2, "restart": 1}
    if bfloat16:
        fields |= {"function": 3, "arithmetic": 2, "narrow_result": 1}
    if parts > 1:
        fields |= {"part": range(parts), "every_part": 1}
    return data.StructLayout(fields)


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

    Each term has a register, and `load` says which takes `word`. Loading `source` starts an
    element, with this cycle's `mode` and the terms that were loaded before it. Its `result` comes
    14 cycles later, or 17 with `float_rounding`. Words and modes travel down the pipeline in order,
    so the next element may have another formula.

    A lane that serves several `parts` of a vector keeps the per-channel terms and the running
    reduction of each.

    With `shortcuts` it is a cycle faster, and 2 more unless the rounding is `FLOAT`. Where the
    rounding changes to or from that, the first two words must be for `bias` or `multiplier`.
    """

    def __init__(
        self,
        *,
        float_rounding: bool,
        bfloat16: bool = False,
        parts: int = 1,
        shortcuts: bool = False,
    ) -> None:
        super().__init__(
            {
                "word": In(INT32),
                "load": In(LOADS),
                "mode": In(mode_layout(bfloat16, parts)),
                "result": Out(INT32),
                "table_write": In(TABLE_WRITE),
            }
        )
        self._float_rounding, self._bfloat16, self._parts = float_rounding, bfloat16, parts
        self._shortcuts = shortcuts

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # A stage is numbered by the cycles since its element's `source` was loaded, less a detour.
        scaled_stage = 2 + scale_cycles(self._float_rounding, self._shortcuts)
        clamped_stage = scaled_stage + 2
        reduction_stage = clamped_stage + function_cycles(self._shortcuts)
        self._words = delay_taps(m, self.word, scaled_stage, "word")
        self._loads = delay_taps(m, self.load, scaled_stage, "load")
        self._modes = delay_taps(m, self.mode, scaled_stage, "mode")
        self._detoured = None
        if self._float_rounding and self._shortcuts:
            rounds_as_float = self._modes[-1].rounding == Rounding.FLOAT
            self._detoured = delayed(m, rounds_as_float, FLOAT_DETOUR_CYCLES, "detoured")
        self._words += self._beside_scale(m, self._words.pop(), 1, "late_word")
        later_stages = reduction_stage + 1 - scaled_stage
        self._loads += self._beside_scale(m, self._loads.pop(), later_stages, "late_load")
        self._modes += self._beside_scale(m, self._modes.pop(), later_stages, "late_mode")

        bias, multiplier = self._channel_term(m, "bias"), self._channel_term(m, "multiplier")
        scale = self._bias_and_scale(m, bias, multiplier, self._channel_term(m, "shift", 6))
        clamped = self._offset_and_clamp(m, scale, scaled_stage)
        if self._bfloat16:
            in_floats = self._in_floats(m, bias, multiplier)
            in_floats = delayed(m, in_floats, scaled_stage - 1 - FLOAT_CYCLES, "float")
            float_result = self._beside_scale(m, in_floats, 2, "late_float")[-1]
            is_float = self._modes[clamped_stage].arithmetic.any()
            clamped = wire(m, Mux(is_float, float_result.as_signed(), clamped))
        self._reduce(m, self._function(m, clamped, clamped_stage), reduction_stage)
        return m

    def _beside_scale(self, m: Module, signal: Any, cycles: int, name: str) -> list[Any]:
        """A signal in step with `Scale`'s result, and in the `cycles` stages after that. It takes a
        detour whenever the product does."""
        if self._detoured is not None:
            direct, signal = signal, Signal.like(signal, name=name)
            late = delayed(m, direct, FLOAT_DETOUR_CYCLES, f"{name}_detour")
            m.d.comb += signal.eq(Mux(self._detoured, late, direct))
        return delay_taps(m, signal, cycles, name)

    def _term(self, m: Module, name: str, stage: int) -> Value:
        """A term's register. An element finds its own value there in `stage` and the one before,
        because that was loaded at least a cycle before the element, and the next a cycle after."""
        register = Signal(INT32, name=f"{name}_at_{stage}", reset_less=True)
        with m.If(self._loads[stage - 1][name]):
            m.d.sync += register.eq(self._words[stage - 1])
        return register

    def _channel_term(self, m: Module, name: str, bits: int = 32) -> Value:
        """A term in stage 1 that may differ by channel, and so has a register for each part."""
        if self._parts == 1:
            return self._term(m, name, 1)[:bits].as_signed()
        registers = [Signal(bits, name=f"{name}{k}", reset_less=True) for k in range(self._parts)]
        for part, register in enumerate(registers):
            with m.If(self.load[name] & (self.mode.every_part | (self.mode.part == part))):
                m.d.sync += register.eq(self.word)
        return self._of_part(m, registers, 1)

    def _of_part(self, m: Module, registers: list[Signal], stage: int) -> Value:
        """The register of the part that is in `stage`."""
        part = self._modes[stage].part if self._parts > 1 else ()
        chosen = wire(m, binary_mux(part, registers).as_signed())
        return chosen

    def _bias_and_scale(self, m: Module, bias: Value, factor: Value, distance: Value) -> Scale:
        """Add the `Scale` that computes `(source + bias) · factor / 2^distance`."""
        biased = registered(m, (self._words[1] + bias)[:32])
        multiplier = registered(m, factor)
        shift = registered(m, distance)
        m.submodules.scale = scale = Scale(
            float_rounding=self._float_rounding, shortcuts=self._shortcuts
        )
        m.d.comb += [
            scale.value.eq(biased),
            scale.multiplier.eq(multiplier),
            scale.shift.eq(shift),
            scale.rounding.eq(self._modes[2].rounding),
        ]
        return scale

    def _offset_and_clamp(self, m: Module, scale: Scale, stage: int) -> Value:
        """`min(max(scaled + offset, low), high)`, 2 cycles after `scale`'s `stage`."""
        offset = self._term(m, "offset", stage + 1)
        low, high = self._term(m, "low", stage + 2), self._term(m, "high", stage + 2)

        # No offset can bring a value that overflowed 33 bits back between the clamps.
        with_offset = registered(m, sum_with_carry(scale.floor, offset, scale.up))
        far_below = registered(m, scale.overflow & scale.floor[-1])
        far_above = registered(m, scale.overflow & ~scale.floor[-1])
        below = registered(m, far_below | (with_offset < low))
        above = registered(m, far_above | ~far_below & (with_offset > high) | (low > high))
        between = registered(m, with_offset[:32].as_signed())
        clamped = wire(m, Mux(above, high, Mux(below, low, between)))
        return clamped

    def _in_floats(self, m: Module, bias: Value, multiplier: Value) -> Value:
        """The same steps in float32, from stage 1."""
        m.submodules.floats = unit = FloatFormula()
        m.d.comb += [
            unit.source.eq(self._words[1]),
            unit.bias.eq(bias),
            unit.multiplier.eq(multiplier),
            unit.offset.eq(self._term(m, "offset", 1)),
            unit.low.eq(self._term(m, "low", 1)),
            unit.high.eq(self._term(m, "high", 1)),
            unit.arithmetic.eq(self._modes[1].arithmetic),
            unit.function.eq(self._modes[1].function),
        ]
        return unit.result

    def _function(self, m: Module, clamped: Value, stage: int) -> Value:
        """The table's entry, the count of leading zeros or the value itself, 2 or 3 cycles on."""
        m.submodules.lookup = table = Ram(rows=TABLE_ENTRIES, word_bits=32)
        m.d.comb += [
            table.read_enable.eq(self._modes[stage].function == Function.LOOKUP),
            table.read_row.eq(clamped),
            table.write_enable.eq(self.table_write.valid),
            table.write_row.eq(self.table_write.entry),
            table.write_data.eq(self.table_write.data),
        ]
        argument = registered(m, clamped.as_unsigned())
        function = self._modes[stage + 1].function
        # The extra stage lets a slow block RAM end in a register.
        extra = function_cycles(self._shortcuts) - 2
        zeros = delayed(m, _leading_zeros(m, argument), extra, "zeros")
        plain = delayed(m, argument, extra, "plain")
        entry = delayed(m, table.read_data, extra, "entry")
        looks_up = delayed(m, function == Function.LOOKUP, extra, "looks_up")
        counts = delayed(m, function == Function.LEADING_ZEROS, extra, "counts")
        value = registered(m, Mux(counts, zeros, Mux(looks_up, entry, plain)).as_signed())
        return value

    def _reduce(self, m: Module, value: Value, stage: int) -> None:
        """Drive `result` with the running sum or maximum. Without a reduction, every value restarts
        it.
        """
        early, mode = self._modes[stage - 1], self._modes[stage]
        adds = registered(m, ~early.restart & (early.reduction == Reduction.SUM))
        totals = [Signal(INT32, name=f"total{k}", reset_less=True) for k in range(self._parts)]
        total = self._of_part(m, totals, stage)
        new_total = wire(m, (value + Mux(adds, total, 0))[:32])
        changes = wire(m, mode.restart | adds | (value > total))
        if self._bfloat16:
            added, greater = floats.add(m, total, value), floats.extreme(m, total, value)
            in_floats = wire(m, ~mode.restart & mode.arithmetic.any())
            new_total = wire(m, Mux(in_floats, Mux(adds, added, greater), new_total)[:32])
            changes = wire(m, changes | in_floats)
        for part, register in enumerate(totals):
            is_its_part = mode.part == part if self._parts > 1 else 1
            with m.If(self._loads[stage].source & changes & is_its_part):
                m.d.sync += register.eq(new_total)

        result = self._of_part(m, totals, stage + 1)
        if self._bfloat16:
            result = Mux(
                self._modes[stage + 1].narrow_result, floats.to_bfloat16(m, result), result
            )
        m.d.comb += self.result.eq(result)
