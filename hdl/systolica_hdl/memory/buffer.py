"""The unified buffer."""

from functools import reduce
from operator import xor
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import BUFFER_BANKS, Config
from ..isa.geometry import BANK_HASH_BITS, BANKS_PER_PARITY
from ..isa.latency import BUFFER_READ_CYCLES
from ..parts.block import Block
from ..parts.pipeline import delayed, lanes_below, named, select, staged
from ..parts.ram import Ram
from ..parts.streams import moves, stream_of

READ_CYCLES = BUFFER_READ_CYCLES
_PAIRS, _PAIR_BITS = BANKS_PER_PARITY, BANK_HASH_BITS


def _bank_rows(config: Config) -> int:
    return config.buffer_bytes // (BUFFER_BANKS * config.row_bytes)


def location_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "banks": BUFFER_BANKS,  # those for even rows, then those for odd rows
            "rows": data.ArrayLayout(range(_bank_rows(config)), 2),
            "odd_first": 1,
            "rotation": range(config.row_bytes),
        }
    )


def locate(m: Module, config: Config, address: Value) -> Any:
    """Where the `row_bytes` bytes from `address` lie. Readers keep it in a register.

    They span an even and an odd row. Rows are spread over the banks by a hash of all their
    address bits, so no common stride keeps the array on one bank, starving the other readers.
    """
    location: Any = Signal(location_layout(config))
    lane_bits = len(location.rotation)
    pair_bits = _PAIR_BITS + len(location.rows[0])
    rotation, odd_first = address[:lane_bits], address[lane_bits]
    pair = address[lane_bits + 1 :][:pair_bits]
    even_pair = named(m, (pair + odd_first)[:pair_bits])
    for parity, index in enumerate((even_pair, pair)):
        bank = reduce(xor, (index[k : k + _PAIR_BITS] for k in range(0, pair_bits, _PAIR_BITS)))
        needed = rotation.any() | (odd_first == parity)
        m.d.comb += [
            location.banks.word_select(parity, _PAIRS).eq(Mux(needed, 1 << bank, 0)),
            location.rows[parity].eq(index[_PAIR_BITS:]),
        ]
    m.d.comb += [location.odd_first.eq(odd_first), location.rotation.eq(rotation)]
    return location


def read_port(config: Config) -> wiring.Signature:
    """`data` holds the bytes 5 cycles after `request` is taken."""
    request = stream_of(location_layout(config))
    return wiring.Signature({"request": Out(request), "data": In(8 * config.row_bytes)})


def write_port(config: Config) -> stream.Signature:
    """Byte k of `data` goes to `address + k` if its bit in `mask` is set."""
    size = config.row_bytes
    return stream_of(
        data.StructLayout({"address": config.address_bits, "mask": size, "data": 8 * size})
    )


def _rotated(m: Module, value: Value, lanes: Any, lane_bits: int, *, left: bool = False) -> Value:
    for k, bit in enumerate(lanes):
        turned = value.rotate_right((-lane_bits if left else lane_bits) << k)
        rotated = named(m, Mux(bit, turned, value))
        value = rotated
    return value


class UnifiedBuffer(Block):
    """Bytes that are read and written `row_bytes` at a time, from any address.

    Each cycle it serves `array`, one of `readers` and one of `writers`, the lowest index first.
    The array never waits; a reader waits when it needs a bank that the array needs too, which is
    one time in eight for aligned addresses. Reads take 5 cycles, and see a write that was taken
    2 cycles or more before them. No byte is stored twice.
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
            Ram(rows=_bank_rows(config), words=config.row_bytes, word_bits=8)
            for _ in range(BUFFER_BANKS)
        ]
        for k, bank in enumerate(banks):
            m.submodules[f"bank{k}"] = bank
        self._read(m, banks)
        self._write(m, banks)
        return m

    def _read(self, m: Module, banks: list[Ram]) -> None:
        first = self.array.request
        other: Any = Signal(location_layout(self._config))
        first_banks = named(m, Mux(first.valid, first.payload.banks, 0))
        m.d.comb += first.ready.eq(1)
        requests = [reader.request for reader in self.readers]
        for k, request in enumerate(requests):
            outranked = Cat(earlier.valid for earlier in requests[:k]).any()
            m.d.comb += request.ready.eq(~outranked & ((request.payload.banks & first_banks) == 0))
        for request in reversed(requests):
            with m.If(request.valid):
                m.d.comb += other.eq(request.payload)

        outputs = []
        for k, bank in enumerate(banks):
            rows = first.payload.rows[k // _PAIRS], other.rows[k // _PAIRS]
            m.d.sync += bank.read_enable.eq(first_banks[k] | other.banks[k])
            with m.If(first_banks[k] | other.banks[k]):
                m.d.sync += bank.read_row.eq(Mux(first_banks[k], *rows))
            outputs.append(delayed(m, bank.read_data, 1, f"bank{k}_data"))
        served = Cat(moves(request) for request in requests).any()
        m.d.comb += self.array.data.eq(
            self._gather(m, "array", first.valid, first.payload, outputs)
        )
        gathered = self._gather(m, "reader", served, other, outputs)
        m.d.comb += [reader.data.eq(gathered) for reader in self.readers]

    def _gather(self, m: Module, name: str, valid: Value, at: Any, outputs: list[Value]) -> Value:
        """The bytes at a location, in order, from the banks' outputs."""
        size = self._config.row_bytes
        valid, at = delayed(m, valid, 2, f"{name}_valid"), delayed(m, at, 2, f"{name}_at")
        odd_lanes = delayed(m, self._odd_lanes(at), 1, f"{name}_odd_lanes")
        valid, at = delayed(m, valid, 1, f"{name}_picking"), delayed(m, at, 1, f"{name}_pick")
        even, odd = (Signal(8 * size, name=f"{name}_{parity}") for parity in ("even", "odd"))
        m.d.comb += [
            even.eq(select(zip(at.banks[:_PAIRS], outputs[:_PAIRS], strict=True))),
            odd.eq(select(zip(at.banks[_PAIRS:], outputs[_PAIRS:], strict=True))),
        ]
        lanes = Signal(8 * size, name=f"{name}_lanes", reset_less=True)
        rotation = Signal.like(at.rotation, name=f"{name}_rotation", reset_less=True)
        with m.If(valid):
            m.d.sync += rotation.eq(at.rotation)
            m.d.sync += lanes.eq(
                Cat(
                    Mux(odd_lanes[k], odd.word_select(k, 8), even.word_select(k, 8))
                    for k in range(size)
                )
            )
        return delayed(m, _rotated(m, lanes, rotation, 8), 1, f"{name}_data")

    def _odd_lanes(self, at: Any) -> Value:
        """The byte lanes that lie in the odd row. Those below the rotation are in the second."""
        size = self._config.row_bytes
        return lanes_below(at.rotation, size) ^ at.odd_first.replicate(size)

    def _write(self, m: Module, banks: list[Ram]) -> None:
        write = Signal.like(self.writers[0].payload, name="write", reset_less=True)
        for k, writer in reversed(list(enumerate(self.writers))):
            m.d.comb += writer.ready.eq(~Cat(earlier.valid for earlier in self.writers[:k]).any())
            with m.If(writer.valid):
                m.d.sync += write.eq(writer.payload)
        writing = staged(m, Cat(writer.valid for writer in self.writers).any(), reset=True)

        location = locate(m, self._config, write.address)
        mask = named(m, Mux(writing, _rotated(m, write.mask, location.rotation, 1, left=True), 0))
        odd_lanes = named(m, self._odd_lanes(location))
        write_masks = staged(m, Cat(mask & ~odd_lanes, mask & odd_lanes), reset=True)
        write_at = staged(m, location)
        write_data = staged(m, _rotated(m, write.data, location.rotation, 8, left=True))
        for k, bank in enumerate(banks):
            lanes = write_masks.word_select(k // _PAIRS, len(mask))
            m.d.comb += [
                bank.write_enable.eq(Mux(write_at.banks[k], lanes, 0)),
                bank.write_row.eq(write_at.rows[k // _PAIRS]),
                bank.write_data.eq(write_data),
            ]
