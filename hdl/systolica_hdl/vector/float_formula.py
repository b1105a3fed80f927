"""A lane's float32 arithmetic."""

from typing import Any

from amaranth import Module, Mux
from amaranth.lib.wiring import In, Out

from ..isa import Arithmetic, Function
from ..parts import floats
from ..parts.block import Block
from ..parts.pipeline import delay_taps, delayed, registered

FLOAT_CYCLES = 7
TERMS = ("bias", "multiplier", "offset", "low", "high")


class FloatFormula(Block):
    """Computes `activate`'s formula in float32, all but the table lookup, for one element a cycle.

    It takes all its inputs together, has a latency of 7 cycles, and never stalls. In integer
    arithmetic its input registers are disabled.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                **dict.fromkeys(("source", *TERMS), In(32)),
                "arithmetic": In(2),
                "function": In(3),
                "result": Out(32),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        used = self.arithmetic != Arithmetic.INTEGER
        functions = delay_taps(m, self.function, FLOAT_CYCLES - 1, "function")

        def term(name: str, cycles: int) -> Any:
            taken = registered(m, getattr(self, name), enable=used)
            return delayed(m, taken, cycles - 1, name)

        converts = self.arithmetic == Arithmetic.FROM_INTEGER
        converted = Mux(converts, floats.from_integer(m, self.source), self.source)
        source = registered(m, converted, enable=used)
        biased = registered(m, floats.add(m, source, term("bias", 1)))
        product = registered(m, floats.multiply(m, biased, term("multiplier", 2)))
        with_offset = registered(m, floats.add(m, product, term("offset", 3)))

        low, high = term("low", 4), term("high", 5)
        less, equal = floats.compare(m, with_offset, low)
        comparison = registered(m, Mux(functions[4] == Function.LESS, less, equal))
        raised = registered(m, floats.extreme(m, with_offset, low))
        is_comparison = functions[5].matches(Function.LESS, Function.EQUAL)
        clamped = registered(
            m,
            Mux(
                is_comparison, Mux(comparison, high, 0), floats.extreme(m, raised, high, least=True)
            ),
        )
        to_integer = functions[6] == Function.TO_INTEGER
        result = registered(m, Mux(to_integer, floats.to_integer(m, clamped), clamped))
        m.d.comb += self.result.eq(result)
        return m
