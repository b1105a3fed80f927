"""AXI4 and AXI4-Lite, as a manager sees them. Members are named as in the specification."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import SHORT_ADDRESS_BITS

BURST_INCR = 0b01
CACHE_MODIFIABLE_BUFFERABLE = 0b0011
RESPONSE_OKAY = 0b00
RESPONSE_SLAVE_ERROR = 0b10


def _address(bits: int) -> dict[str, int]:
    attributes = {"burst": 2, "lock": 1, "cache": 4, "prot": 3}
    return {"id": 1, "addr": bits, "len": 8, "size": 3, **attributes}


def _channel(name: str, fields: dict[str, int], *, out: bool) -> dict[str, wiring.Member]:
    send, take = (Out, In) if out else (In, Out)
    members = {name + field: send(bits) for field, bits in {**fields, "valid": 1}.items()}
    return members | {f"{name}ready": take(1)}


def axi_reads(width_bytes: int, address_bits: int = SHORT_ADDRESS_BITS) -> wiring.Signature:
    beat = {"id": 1, "data": 8 * width_bytes, "resp": 2, "last": 1}
    return wiring.Signature(
        _channel("ar", _address(address_bits), out=True) | _channel("r", beat, out=False)
    )


def axi_writes(width_bytes: int, address_bits: int = SHORT_ADDRESS_BITS) -> wiring.Signature:
    return wiring.Signature(
        _channel("aw", _address(address_bits), out=True)
        | _channel("w", {"data": 8 * width_bytes, "strb": width_bytes, "last": 1}, out=True)
        | _channel("b", {"id": 1, "resp": 2}, out=False)
    )


def axi(width_bytes: int, address_bits: int = SHORT_ADDRESS_BITS) -> wiring.Signature:
    writes, reads = axi_writes(width_bytes, address_bits), axi_reads(width_bytes, address_bits)
    return wiring.Signature({**writes.members, **reads.members})


def axi_lite(address_bits: int) -> wiring.Signature:
    address = {"addr": address_bits, "prot": 3}
    return wiring.Signature(
        _channel("aw", address, out=True)
        | _channel("w", {"data": 32, "strb": 4}, out=True)
        | _channel("b", {"resp": 2}, out=False)
        | _channel("ar", address, out=True)
        | _channel("r", {"data": 32, "resp": 2}, out=False)
    )
