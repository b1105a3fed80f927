"""The accumulators, which sum the array's results over the tiles of a product.

An update from the array is a pipelined read-modify-write. Counting from the cycle in which it
enters, it asks for the old row in cycle 0, picks the old value in cycle 3, adds the sums in cycle 4
and writes in cycle 5. If an earlier update to the same row is still in the pipeline, its result is
forwarded, as in a CPU's bypass network.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from ..config import ACCUMULATOR_BANKS
from ..interfaces.accumulators import SUMS_LAG_CYCLES, array_port, vector_port
from ..parts import floats
from ..parts.block import Block, shared
from ..parts.pipeline import binary_mux, delayed, registered, wire
from ..parts.ram import Ram
from ..parts.streams import fires

_WRITE_STAGE = SUMS_LAG_CYCLES + 1


class Accumulators(Block):
    """Holds `rows` rows of `lanes` int32 sums, in four banks of consecutive rows.

    In each cycle the array can overwrite a row with its sums, or add them to it with wrap-around.
    `array.sums` come 4 cycles after their `array.update`, and the row can be read 5 cycles after
    that update. Updates never stall, and may go to the same row back to back. With `bfloat16`, a
    `floating` update adds in float32, and overwrites by adding to +0.

    The vector unit can read one row a cycle, with a latency of 5 cycles to `vector.data`. It can
    also write chosen lanes of one row a cycle, which are readable a cycle later. It stalls while
    the array needs the same bank.
    """

    def __init__(self, *, lanes: int, rows: int, bfloat16: bool = False) -> None:
        super().__init__(
            {"array": In(array_port(lanes, rows, bfloat16)), "vector": In(vector_port(lanes, rows))}
        )
        self._bfloat16 = bfloat16
        self._lanes, self._bank_rows = lanes, rows // ACCUMULATOR_BANKS
        self._row_bits = self._bank_rows.bit_length() - 1

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # The pipeline of updates: index k is the one that entered k cycles ago.
        valid, update = [self.array.update.valid], [self.array.update.payload]
        for stage in range(1, _WRITE_STAGE + 1):
            valid.append(delayed(m, valid[-1], 1, f"valid{stage}", reset=True))
            update.append(delayed(m, update[-1], 1, f"update{stage}"))
        total = Signal(32 * self._lanes, reset_less=True)  # the adders' latest result

        banks = [
            Ram(rows=self._bank_rows, words=self._lanes, word_bits=32)
            for _ in range(ACCUMULATOR_BANKS)
        ]
        for k, bank in enumerate(banks):
            m.submodules[f"bank{k}"] = bank
        bank_data = self._read_banks(m, banks, valid, update)
        addend = self._forward(m, valid, update, bank_data, total)
        if self._bfloat16:
            self._add_either_type(m, platform, valid[4], update[4].floating, addend, total)
        else:
            self._add_integers(m, valid[4], addend, total)
        self._write_banks(m, banks, valid, update, total)
        return m

    def _bank(self, row: Value) -> Value:
        return row[self._row_bits :]

    def _bank_mask(self, row: Value) -> Value:
        """The bank that holds `row`, one-hot."""
        return (1 << self._bank(row))[:ACCUMULATOR_BANKS]

    def _in_different_banks(self, row: Value, other_row: Value) -> Value:
        return self._bank(row) != self._bank(other_row)

    def _read_banks(
        self, m: Module, banks: list[Ram], valid: list[Value], update: list[Any]
    ) -> list[Value]:
        """Share the read ports, the array first. Returns each bank's data, 3 cycles later."""
        read, reading = self.vector.read, valid[0] & update[0].accumulate
        m.d.comb += read.ready.eq(~reading | self._in_different_banks(update[0].row, read.payload))
        array_reads = wire(m, Mux(reading, self._bank_mask(update[0].row), 0))
        vector_reads = wire(m, Mux(fires(read), self._bank_mask(read.payload), 0))

        bank_data = []
        for k, bank in enumerate(banks):
            m.d.sync += bank.read_enable.eq(array_reads[k] | vector_reads[k])
            with m.If(array_reads[k] | vector_reads[k]):
                m.d.sync += bank.read_row.eq(Mux(array_reads[k], update[0].row, read.payload))
            bank_data.append(delayed(m, bank.read_data, 1, f"bank{k}_data"))

        vector_bank = delayed(m, self._bank(read.payload), 3, "vector_bank")
        arriving = delayed(m, fires(read), 3, "vector_reading")
        vector_row = registered(m, binary_mux(vector_bank, bank_data), enable=arriving)
        m.d.comb += self.vector.data.eq(delayed(m, vector_row, 1, "vector_data"))
        return bank_data

    def _forward(
        self, m: Module, valid: list[Value], update: list[Any], bank_data: list[Value], total: Value
    ) -> Value:
        """The old value of the row that the update in stage 4 adds to, or 0 if it overwrites.

        The bank's data lacks the four updates before this one. If any of them went to the same row,
        the result of the latest is forwarded in its place.
        """
        same_row = registered(
            m, Cat(valid[k] & (update[k].row == update[1].row) for k in range(2, 6))
        )
        # The result of 2, 3 or 4 updates ago is source 0, 1 or 2, and the bank is source 3.
        source = registered(m, Mux(same_row[1], 0, Mux(same_row[2], 1, Mux(same_row[3], 2, 3))))
        previous_total = registered(m, total)
        oldest_total = registered(m, previous_total)
        stored = binary_mux(self._bank(update[3].row), bank_data)
        newest = binary_mux(source, [total, previous_total, oldest_total, stored])
        overwriting = registered(m, ~update[2].accumulate)
        old = Signal.like(total, reset_less=True)
        with m.If(overwriting):
            m.d.sync += old.eq(0)
        with m.Elif(valid[3]):
            m.d.sync += old.eq(newest)
        # The result of the update just before exists only a cycle later, so it has its own mux.
        back_to_back = delayed(m, update[2].accumulate & same_row[0], 2, "back_to_back")
        addend = wire(m, Mux(back_to_back, total, old))
        return addend

    def _add_integers(self, m: Module, enable: Value, addend: Value, total: Signal) -> None:
        sums = [(addend.word_select(k, 32) + self.array.sums[k])[:32] for k in range(self._lanes)]
        with m.If(enable):
            m.d.sync += total.eq(Cat(sums))

    def _add_either_type(
        self, m: Module, platform: Any, enable: Value, floating: Value, addend: Value, total: Signal
    ) -> None:
        """As `_add_integers`, on a chip that can also add in float32."""
        adders = [shared(platform, Adder) for _ in range(self._lanes)]
        for k, adder in enumerate(adders):
            m.submodules[f"adder{k}"] = adder
            m.d.comb += [
                adder.enable.eq(enable),
                adder.floating.eq(floating),
                adder.a.eq(addend.word_select(k, 32)),
                adder.b.eq(self.array.sums[k]),
            ]
        m.d.comb += total.eq(Cat(adder.total for adder in adders))

    def _write_banks(
        self, m: Module, banks: list[Ram], valid: list[Value], update: list[Any], total: Value
    ) -> None:
        """Share the write ports between `total` and the vector unit, the array first."""
        write = self.vector.write
        m.d.comb += write.ready.eq(
            ~valid[4] | self._in_different_banks(update[4].row, write.payload.row)
        )
        array_writes = registered(m, Mux(valid[3], self._bank_mask(update[3].row), 0), reset=True)
        vector_writes = wire(m, Mux(fires(write), self._bank_mask(write.payload.row), 0))
        vector_write_data = registered(m, write.payload.data.as_value(), enable=write.valid)

        for k, bank in enumerate(banks):
            vector_lanes = Mux(vector_writes[k], write.payload.lanes, 0)
            m.d.sync += bank.write_enable.eq(array_writes[k].replicate(self._lanes) | vector_lanes)
            with m.If(array_writes[k] | vector_writes[k]):
                m.d.sync += bank.write_row.eq(
                    Mux(array_writes[k], update[4].row, write.payload.row)
                )
            from_array = delayed(m, array_writes[k], 1, f"bank{k}_from_array")
            m.d.comb += bank.write_data.eq(Mux(from_array, total, vector_write_data))


class Adder(Block):
    """With `enable`, `total` is `a + b` a cycle later: in int32, or in float32 if `floating`."""

    def __init__(self) -> None:
        super().__init__(
            {"enable": In(1), "floating": In(1), "a": In(32), "b": In(32), "total": Out(32)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        added = Mux(self.floating, floats.add(m, self.a, self.b), self.a + self.b)[:32]
        total = registered(m, added, enable=self.enable)
        m.d.comb += self.total.eq(total)
        return m
