"""Hardware loop counters, from which the engines generate their addresses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from .block import Block
from .pipeline import binary_mux, index_of, one_hot_mux, registered, wire
from .streams import stream_of


@dataclass(frozen=True)
class LoopVariable:
    """An induction variable, such as an address: `start` plus each loop's index times its stride.

    `strides` maps a loop's number to its stride. A loop that is not in it leaves the value
    unchanged.
    """

    shape: Any
    start: Any
    strides: Mapping[int, Any]


class LoopNest(Block):
    """Counts through nested loops, and streams out one payload for each iteration.

    Loop 0 is the innermost, and loop k counts from 0 to `last_indices[k]`. A pulse on `start`
    begins. `last_indices` and the variables' starts and strides must be stable until the end.

    A payload of `o` holds the value of each of `variables`. Bit k of its `first` and `last` says
    that loop k is in its first or last iteration, and `final` marks the very last payload. The
    first comes 2 cycles after `start`, and then one a cycle. It stalls while `o` is not ready.
    """

    def __init__(self, last_indices: Sequence[Value], **variables: LoopVariable) -> None:
        shapes = {name: variable.shape for name, variable in variables.items()}
        loops = len(last_indices)
        iteration = data.StructLayout({**shapes, "first": loops, "last": loops, "final": 1})
        super().__init__({"start": In(1), "o": Out(stream_of(iteration))})
        self._last_indices, self._variables, self._loops = last_indices, variables, range(loops)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        advance = wire(m, ~self.o.valid | self.o.ready)
        running, first, last = self._count(m, advance)

        # The outputs run a cycle behind the counters, which leaves a cycle to decode the next step.
        firsts = registered(m, first, enable=advance)
        lasts = registered(m, last, enable=advance)
        final = registered(m, last.all(), enable=advance)
        with m.If(advance):
            m.d.sync += self.o.valid.eq(running)
        out = self.o.payload
        m.d.comb += [out.first.eq(firsts), out.last.eq(lasts), out.final.eq(final)]

        # As in an odometer, loop k gets a carry when all the loops inside it are at their ends.
        # The one loop that gets a carry and is not at its own end increments. While the nest is
        # idle all loops get a carry and none increments, which sets each variable to its start.
        carries = registered(m, Cat(last[:k].all() | ~running for k in self._loops), enable=advance)
        increments = wire(m, Cat(running & last[:k].all() & ~last[k] for k in self._loops))
        for name, variable in self._variables.items():
            m.d.comb += out[name].eq(self._track(m, name, variable, advance, carries, increments))
        return m

    def _count(self, m: Module, advance: Value) -> tuple[Signal, Signal, Signal]:
        """A counter for each loop. Returns whether they run, and their first and last bits."""
        running = Signal()
        first = Signal(len(self._loops), reset_less=True)
        last = Signal(len(self._loops), reset_less=True)
        for k, last_index in enumerate(self._last_indices):
            # Counting up from a constant takes less logic than loading a count to go down from.
            next_index = Signal(max(1, len(last_index)), name=f"next_index_{k}", reset_less=True)
            carry = wire(m, advance & last[:k].all())
            with m.If(~running | carry & last[k]):
                m.d.sync += [next_index.eq(1), first[k].eq(1), last[k].eq(last_index == 0)]
            with m.Elif(carry):
                m.d.sync += [next_index.eq(next_index + 1), first[k].eq(0)]
                m.d.sync += last[k].eq(next_index == last_index)
        with m.If(self.start):
            m.d.sync += running.eq(1)
        with m.Elif(advance & last.all()):
            m.d.sync += running.eq(0)
        return running, first, last

    def _track(
        self,
        m: Module,
        name: str,
        variable: LoopVariable,
        advance: Value,
        carries: Value,
        increments: Value,
    ) -> Value:
        """A variable's current value, computed with one adder and no multiplier."""
        # Each loop with a stride saves the value at which its current iteration began. A loop
        # without one began where the next such loop outside it did, or else at the start.
        strided = sorted(variable.strides)
        saved = [Signal(variable.shape, name=f"{name}_{k}", reset_less=True) for k in strided]
        began = [next((n for n, j in enumerate(strided, 1) if j >= k), 0) for k in self._loops]

        # The next value is where the loop that increments began, plus that loop's stride.
        origins = ((increments[k], began[k]) for k in self._loops)
        origin = registered(m, one_hot_mux(origins), enable=advance)
        stride = registered(m, index_of([0, *(increments[k] for k in strided)]), enable=advance)
        next_value = Signal(variable.shape, name=f"{name}_next")
        m.d.comb += next_value.eq(
            binary_mux(origin, [variable.start, *saved])
            + binary_mux(stride, [0, *(variable.strides[k] for k in strided)])
        )
        for k, register in zip(strided, saved, strict=True):
            with m.If(advance & carries[k]):
                m.d.sync += register.eq(next_value)
        return saved[0] if saved else variable.start
