"""The accumulators."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import ACCUMULATOR_BANKS
from ..isa.latency import BUFFER_READ_CYCLES
from ..parts import floats
from ..parts.block import Block, shared
from ..parts.pipeline import delayed, named, select, staged
from ..parts.ram import Ram
from ..parts.streams import flow, moves, stream_of

SUMS_LAG_CYCLES = 4
"""From an update to the sums that it applies."""
READ_CYCLES = BUFFER_READ_CYCLES


def int32_lanes(lanes: int) -> data.ArrayLayout:
    return data.ArrayLayout(signed(32), lanes)


def array_port(lanes: int, rows: int, bfloat16: bool = False) -> wiring.Signature:
    flags = dict.fromkeys(["accumulate"] + ["floating"] * bfloat16, 1)
    update = data.StructLayout({"row": range(rows), **flags})
    return wiring.Signature({"update": Out(flow(update)), "sums": Out(int32_lanes(lanes))})


def vector_port(lanes: int, rows: int) -> wiring.Signature:
    write = data.StructLayout({"row": range(rows), "lanes": lanes, "data": int32_lanes(lanes)})
    return wiring.Signature(
        {
            "read": Out(stream_of(range(rows))),
            "data": In(int32_lanes(lanes)),
            "write": Out(stream_of(write)),
        }
    )


class Adder(Block):
    """With `enable`, `total` becomes `a + b`, in int32 or if `floating` in float32."""

    def __init__(self) -> None:
        super().__init__(
            {"enable": In(1), "floating": In(1), "a": In(32), "b": In(32), "total": Out(32)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        added = Mux(self.floating, floats.add(m, self.a, self.b), self.a + self.b)[:32]
        total = staged(m, added, enable=self.enable)
        m.d.comb += self.total.eq(total)
        return m


class Accumulators(Block):
    """`rows` rows of `lanes` int32, in four banks of consecutive rows.

    Each cycle the array can overwrite a row with its sums, or add them to it with wrap-around.
    `array.sums` follow 4 cycles after their `array.update`, and the row can be read 5 cycles
    after it. Updates never stall, and may follow each other to one row at any distance.
    With `bfloat16`, a `floating` update adds in float32, and overwrites by adding to +0.

    The vector unit reads a row a cycle, with `vector.data` 5 cycles later, and writes chosen lanes
    of a row a cycle, readable a cycle later. It waits while the array needs the same bank.
    """

    def __init__(self, *, lanes: int, rows: int, bfloat16: bool = False) -> None:
        super().__init__(
            {"array": In(array_port(lanes, rows, bfloat16)), "vector": In(vector_port(lanes, rows))}
        )
        self._bfloat16 = bfloat16
        self._lanes, self._bank_rows = lanes, rows // ACCUMULATOR_BANKS
        self._row_bits = self._bank_rows.bit_length() - 1

    def _bank(self, row: Value) -> Value:
        """One bit for each bank, set for the one that holds `row`."""
        return (1 << row[self._row_bits :])[:ACCUMULATOR_BANKS]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        read, write = self.vector.read, self.vector.write

        # Index k is the update that entered k cycles ago.
        valid, update = [self.array.update.valid], [self.array.update.payload]
        for age in range(1, 6):
            valid.append(delayed(m, valid[-1], 1, f"valid{age}", reset=True))
            update.append(delayed(m, update[-1], 1, f"update{age}"))

        low, reading = self._row_bits, valid[0] & update[0].accumulate
        array_reads = named(m, Mux(reading, self._bank(update[0].row), 0))
        array_writes = staged(m, Mux(valid[3], self._bank(update[3].row), 0), reset=True)
        m.d.comb += [
            read.ready.eq(~reading | (update[0].row[low:] != read.payload[low:])),
            write.ready.eq(~valid[4] | (update[4].row[low:] != write.payload.row[low:])),
        ]
        vector_reads = named(m, Mux(moves(read), self._bank(read.payload), 0))
        vector_writes = named(m, Mux(moves(write), self._bank(write.payload.row), 0))
        written = staged(m, write.payload.data.as_value(), enable=write.valid)

        total = Signal(32 * self._lanes, reset_less=True)
        outputs = []
        for k in range(ACCUMULATOR_BANKS):
            bank = Ram(rows=self._bank_rows, words=self._lanes, word_bits=32)
            m.submodules[f"bank{k}"] = bank
            from_array = delayed(m, array_writes[k], 1, f"bank{k}_from_array")
            vector_lanes = Mux(vector_writes[k], write.payload.lanes, 0)
            m.d.sync += [
                bank.read_enable.eq(array_reads[k] | vector_reads[k]),
                bank.write_enable.eq(array_writes[k].replicate(self._lanes) | vector_lanes),
            ]
            with m.If(array_reads[k] | vector_reads[k]):
                m.d.sync += bank.read_row.eq(Mux(array_reads[k], update[0].row, read.payload))
            with m.If(array_writes[k] | vector_writes[k]):
                m.d.sync += bank.write_row.eq(
                    Mux(array_writes[k], update[4].row, write.payload.row)
                )
            m.d.comb += bank.write_data.eq(Mux(from_array, total, written))
            outputs.append(delayed(m, bank.read_data, 1, f"bank{k}_data"))

        vector_bank = delayed(m, vector_reads, 3, "vector_bank")
        picked = staged(m, select(zip(vector_bank, outputs, strict=True)), enable=vector_bank.any())
        m.d.comb += self.vector.data.eq(delayed(m, picked, 1, "vector_data"))

        # A bank misses the four updates before this one. The latest of them to the row stands in.
        same_row = staged(m, Cat(valid[k] & (update[k].row == update[1].row) for k in range(2, 6)))
        latest = named(m, Mux(update[2].accumulate, same_row & -same_row, 0)[:4])
        in_bank = update[2].accumulate & (same_row == 0)
        origin = staged(m, Cat(latest, Mux(in_bank, self._bank(update[2].row), 0)))
        history = [total, delayed(m, total, 1, "total_before")]
        history.append(delayed(m, history[-1], 1, "total_long_before"))
        old = staged(m, select(zip(origin[1:], history + outputs, strict=True)), enable=valid[3])
        back_to_back = staged(m, origin[0])
        addend = named(m, Mux(back_to_back, total, old))
        pairs = [(addend.word_select(k, 32), self.array.sums[k]) for k in range(self._lanes)]
        if not self._bfloat16:
            with m.If(valid[4]):
                m.d.sync += total.eq(Cat((a + b)[:32] for a, b in pairs))
            return m
        adders = [shared(platform, Adder) for _ in pairs]
        for k, (adder, (a, b)) in enumerate(zip(adders, pairs, strict=True)):
            m.submodules[f"adder{k}"] = adder
            m.d.comb += [adder.a.eq(a), adder.b.eq(b)]
            m.d.comb += [adder.enable.eq(valid[4]), adder.floating.eq(update[4].floating)]
        m.d.comb += total.eq(Cat(adder.total for adder in adders))
        return m
