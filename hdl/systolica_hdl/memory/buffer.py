"""The unified buffer: the on-chip scratchpad that holds activations.

`interfaces/buffer.py` has its ports, and says how addresses map to banks.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import In

from ..config import BUFFER_BANKS, Config
from ..interfaces.buffer import (
    bank_rows,
    locate,
    location_layout,
    read_port,
    write_port,
)
from ..isa.geometry import BANKS_PER_PARITY
from ..parts.block import Block
from ..parts.pipeline import binary_mux, delayed, index_of, mask_below, registered, wire
from ..parts.ram import Ram
from ..parts.streams import fires


def _rotated(
    m: Module, value: Value, distance: Any, lane_bits: int, *, left: bool = False
) -> Value:
    """A barrel rotator: `value` rotated by `distance` lanes of `lane_bits`, right unless `left`."""
    for k, bit in reversed(list(enumerate(distance))):
        shifted = value.rotate_right((-lane_bits if left else lane_bits) << k)
        rotated = wire(m, Mux(bit, shifted, value))
        value = rotated
    return value


class UnifiedBuffer(Block):
    """A banked memory that reads and writes `row_bytes` bytes at a time, at any byte address.

    In each cycle it serves `array`, one of `readers` and one of `writers`. Among readers and among
    writers the lowest index has priority. The array never stalls. A reader also stalls when it
    needs a bank that the array needs, which is one time in eight for aligned addresses.

    The read latency is 5 cycles. A read sees every write that was accepted at least 2 cycles before
    it. No byte is stored twice.
    """

    def __init__(self, config: Config, *, readers: int = 3, writers: int = 2) -> None:
        super().__init__(
            {
                "array": In(read_port(config)),
                "readers": In(read_port(config)).array(readers),
                "writers": In(write_port(config)).array(writers),
            }
        )
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        banks = [
            Ram(rows=bank_rows(config), words=config.row_bytes, word_bits=8)
            for _ in range(BUFFER_BANKS)
        ]
        for k, bank in enumerate(banks):
            m.submodules[f"bank{k}"] = bank
        self._read(m, banks)
        self._write(m, banks)
        return m

    def _read(self, m: Module, banks: list[Ram]) -> None:
        """Arbitrate the banks' read ports between the array and one other reader."""
        array_request = self.array.request
        granted: Any = Signal(location_layout(self._config))
        array_banks = wire(m, Mux(array_request.valid, array_request.payload.banks, 0))
        m.d.comb += array_request.ready.eq(1)
        requests = [reader.request for reader in self.readers]
        for k, request in enumerate(requests):
            preempted = Cat(earlier.valid for earlier in requests[:k]).any()
            m.d.comb += request.ready.eq(~preempted & ((request.payload.banks & array_banks) == 0))
        # The last assignment wins, so this is a priority mux.
        for request in reversed(requests):
            with m.If(request.valid):
                m.d.comb += granted.eq(request.payload)

        bank_data = []
        for k, bank in enumerate(banks):
            rows = (
                array_request.payload.rows[k // BANKS_PER_PARITY],
                granted.rows[k // BANKS_PER_PARITY],
            )
            m.d.sync += bank.read_enable.eq(array_banks[k] | granted.banks[k])
            with m.If(array_banks[k] | granted.banks[k]):
                m.d.sync += bank.read_row.eq(Mux(array_banks[k], *rows))
            bank_data.append(delayed(m, bank.read_data, 1, f"bank{k}_data"))
        served = Cat(fires(request) for request in requests).any()
        m.d.comb += self.array.data.eq(
            self._align(m, "array", array_request.valid, array_request.payload, bank_data)
        )
        reader_data = self._align(m, "reader", served, granted, bank_data)
        m.d.comb += [reader.data.eq(reader_data) for reader in self.readers]

    def _align(
        self, m: Module, name: str, valid: Value, location: Any, bank_data: list[Value]
    ) -> Value:
        """Pick a request's even and odd row from the banks, and rotate its first byte to lane 0."""
        rows = []
        for parity, kind in enumerate(("even", "odd")):
            own = slice(parity * BANKS_PER_PARITY, (parity + 1) * BANKS_PER_PARITY)
            banks = delayed(m, location.banks[own], 1, f"{name}_{kind}_banks")
            bank = delayed(m, index_of(banks), 2, f"{name}_{kind}_bank")
            rows.append(binary_mux(bank, bank_data[own]))
        first_byte = delayed(m, Cat(location.rotation, location.odd_first), 3, f"{name}_first_byte")
        both_rows = Signal(len(Cat(rows)), name=f"{name}_rows", reset_less=True)
        rotation = Signal.like(first_byte, name=f"{name}_rotation", reset_less=True)
        with m.If(delayed(m, valid, 3, f"{name}_valid")):
            m.d.sync += [both_rows.eq(Cat(rows)), rotation.eq(first_byte)]
        aligned = _rotated(m, both_rows, rotation, 8)[: len(rows[0])]
        return delayed(m, aligned, 1, f"{name}_data")

    def _odd_lanes(self, location: Any) -> Value:
        """A mask of the byte lanes in the odd row. Lanes below `rotation` are in the second row."""
        size = self._config.row_bytes
        return mask_below(location.rotation, size) ^ location.odd_first.replicate(size)

    def _write(self, m: Module, banks: list[Ram]) -> None:
        """Register the first valid writer, rotate its bytes to their lanes, and write up to two
        rows.
        """
        write = Signal.like(self.writers[0].payload, name="write", reset_less=True)
        for k, writer in reversed(list(enumerate(self.writers))):
            m.d.comb += writer.ready.eq(~Cat(earlier.valid for earlier in self.writers[:k]).any())
            with m.If(writer.valid):
                m.d.sync += write.eq(writer.payload)
        writing = registered(m, Cat(writer.valid for writer in self.writers).any(), reset=True)

        location = locate(m, self._config, write.address)
        mask = wire(m, Mux(writing, _rotated(m, write.mask, location.rotation, 1, left=True), 0))
        odd_lanes = wire(m, self._odd_lanes(location))
        write_masks = registered(m, Cat(mask & ~odd_lanes, mask & odd_lanes), reset=True)
        write_at = registered(m, location)
        write_data = registered(m, _rotated(m, write.data, location.rotation, 8, left=True))
        for k, bank in enumerate(banks):
            lanes = write_masks.word_select(k // BANKS_PER_PARITY, len(mask))
            m.d.comb += [
                bank.write_enable.eq(Mux(write_at.banks[k], lanes, 0)),
                bank.write_row.eq(write_at.rows[k // BANKS_PER_PARITY]),
                bank.write_data.eq(write_data),
            ]
