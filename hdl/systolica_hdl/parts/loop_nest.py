"""Hardware loop counters, from which the engines generate their addresses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from .block import Block
from .pipeline import one_hot_mux, registered, wire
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
        # The one loop that gets a carry and is not at its own end increments.
        carries = registered(m, Cat(last[:k].all() for k in self._loops), enable=advance)
        increments = registered(
            m, Cat(last[:k].all() & ~last[k] for k in self._loops), enable=advance
        )
        for name, variable in self._variables.items():
            m.d.comb += out[name].eq(self._track(m, name, variable, carries, increments))
        return m

    def _count(self, m: Module, advance: Value) -> tuple[Signal, Signal, Signal]:
        """A down-counter for each loop. Returns whether they run, and their first and last bits."""
        running = Signal()
        first = Signal(len(self._loops), reset_less=True)
        last = Signal(len(self._loops), reset_less=True)
        for k, last_index in enumerate(self._last_indices):
            left = Signal(max(1, len(last_index)), name=f"left_{k}", reset_less=True)
            with m.If(~running | advance & last[:k].all()):
                with m.If(~running | last[k]):
                    m.d.sync += [left.eq(last_index), first[k].eq(1), last[k].eq(last_index == 0)]
                with m.Else():
                    m.d.sync += [left.eq(left - 1), first[k].eq(0), last[k].eq(left == 1)]
        with m.If(self.start):
            m.d.sync += running.eq(1)
        with m.Elif(advance & last.all()):
            m.d.sync += running.eq(0)
        return running, first, last

    def _track(
        self, m: Module, name: str, variable: LoopVariable, carries: Value, increments: Value
    ) -> Value:
        """A variable's current value, computed with one adder and no multiplier."""
        # Each loop with a stride saves the value at which its current iteration began. A loop
        # without one began where the next such loop outside it did.
        strided = sorted(variable.strides)
        saved = {k: Signal(variable.shape, name=f"{name}_{k}", reset_less=True) for k in strided}
        began = [next((saved[j] for j in strided if j >= k), variable.start) for k in self._loops]

        next_value = Signal(variable.shape, name=f"{name}_next")
        m.d.comb += next_value.eq(
            one_hot_mux((increments[k], began[k]) for k in self._loops)
            + one_hot_mux((increments[k], variable.strides[k]) for k in strided)
        )
        for k, register in saved.items():
            with m.If(~self.o.valid):
                m.d.sync += register.eq(variable.start)
            with m.Elif(self.o.ready & carries[k]):
                m.d.sync += register.eq(next_value)
        return began[0]
