"""The unified buffer's read and write ports, and how an address maps to its banks.

Bytes are stored in rows of `row_bytes`. Half of the banks hold the even rows and half the odd
rows, so an unaligned access, which spans two rows, still takes a single cycle.
"""

from functools import reduce
from operator import xor
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import BUFFER_BANKS, Config
from ..isa.geometry import BANK_HASH_BITS, BANKS_PER_PARITY
from ..parts.pipeline import wire
from ..parts.streams import stream_of


def bank_rows(config: Config) -> int:
    return config.buffer_bytes // (BUFFER_BANKS * config.row_bytes)


def location_layout(config: Config) -> data.StructLayout:
    """A decoded address: the banks and rows that hold `row_bytes` consecutive bytes."""
    return data.StructLayout(
        {
            "banks": BUFFER_BANKS,  # a bit for each bank needed: even rows' banks, then odd rows'
            "rows": data.ArrayLayout(range(bank_rows(config)), 2),  # in the even and the odd bank
            "odd_first": 1,  # the first byte is in the odd row
            "rotation": range(config.row_bytes),  # the first byte's offset in its row
        }
    )


def locate(m: Module, config: Config, address: Value) -> Any:
    """Decode `address` into a `location_layout`. Readers register the result before they use it.

    The bank is an XOR hash of all the row's address bits. So no common stride keeps the array on
    one bank, where it would starve the other readers.
    """
    location: Any = Signal(location_layout(config))
    offset_bits = len(location.rotation)
    pair_bits = BANK_HASH_BITS + len(location.rows[0])
    rotation, odd_first = address[:offset_bits], address[offset_bits]

    # Rows 2p and 2p + 1 form pair p. An access that starts in an odd row ends in the next pair.
    odd_pair = address[offset_bits + 1 :][:pair_bits]
    even_pair = wire(m, (odd_pair + odd_first)[:pair_bits])
    for parity, pair in enumerate((even_pair, odd_pair)):
        bank = reduce(
            xor, (pair[k : k + BANK_HASH_BITS] for k in range(0, pair_bits, BANK_HASH_BITS))
        )
        needed = rotation.any() | (odd_first == parity)
        m.d.comb += [
            location.banks.word_select(parity, BANKS_PER_PARITY).eq(Mux(needed, 1 << bank, 0)),
            location.rows[parity].eq(pair[BANK_HASH_BITS:]),
        ]
    m.d.comb += [location.odd_first.eq(odd_first), location.rotation.eq(rotation)]
    return location


def read_port(config: Config) -> wiring.Signature:
    """A reader's side. `data` holds the bytes `BUFFER_READ_CYCLES` after `request` is accepted."""
    request = stream_of(location_layout(config))
    return wiring.Signature({"request": Out(request), "data": In(8 * config.row_bytes)})


def write_port(config: Config) -> stream.Signature:
    """A writer's side. Byte k of `data` goes to `address + k` if bit k of `mask` is set."""
    size = config.row_bytes
    return stream_of(
        data.StructLayout({"address": config.address_bits, "mask": size, "data": 8 * size})
    )
