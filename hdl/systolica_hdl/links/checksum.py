"""The checksum on everything that crosses a link: zlib's CRC-32, computed in one cycle."""

import zlib
from functools import cache
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib.wiring import In, Out

from ..parts.block import Block, shared
from ..parts.pipeline import delayed, registered

CHECKSUM_BITS = 32


@cache
def _masks(bits: int) -> tuple[list[int], int]:
    """A CRC is affine: each of its bits is the parity of some of the message's, or its inverse."""

    def crc(message: int) -> int:
        return zlib.crc32(message.to_bytes(-(-bits // 8), "little"))

    flips = [crc(1 << bit) ^ crc(0) for bit in range(bits)]
    masks = [
        sum((flip >> k & 1) << bit for bit, flip in enumerate(flips)) for k in range(CHECKSUM_BITS)
    ]
    return masks, crc(0)


class Parity(Block):
    """With `enable`, `odd` becomes the parity of the bits of `message` under `mask`.

    With the mask a constant in the same module, Yosys would write each bit's assignment apart,
    which is slow to build and to simulate.
    """

    def __init__(self, *, bits: int) -> None:
        super().__init__({"enable": In(1), "message": In(bits), "mask": In(bits), "odd": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        latest = registered(m, (self.message & self.mask).xor(), enable=self.enable)
        m.d.comb += self.odd.eq(latest)
        return m


class Checksum(Block):
    """With `enable`, `crc` is a cycle later the CRC of `message`, zero-padded to little-endian
    bytes.
    """

    def __init__(self, *, bits: int) -> None:
        super().__init__({"enable": In(1), "message": In(bits), "crc": Out(CHECKSUM_BITS)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        masks, inverted = _masks(bits := len(self.message))
        parities = [shared(platform, Parity, bits=bits) for _ in masks]
        for k, (parity, mask) in enumerate(zip(parities, masks, strict=True)):
            m.submodules[f"bit{k}"] = parity
            m.d.comb += [
                parity.enable.eq(self.enable),
                parity.message.eq(self.message),
                parity.mask.eq(mask),
            ]
        m.d.comb += self.crc.eq(Cat(parity.odd for parity in parities) ^ inverted)
        return m


def with_checksum(m: Module, platform: Any, name: str, message: Value, enable: Any) -> Value:
    """`message` and then its checksum, from the last cycle that had `enable`."""
    m.submodules[f"{name}_checksum"] = checksum = shared(platform, Checksum, bits=len(message))
    held = Signal(len(message), name=f"{name}_message", reset_less=True)
    with m.If(enable):
        m.d.sync += held.eq(message)
    m.d.comb += [checksum.enable.eq(enable), checksum.message.eq(message)]
    return Cat(held, checksum.crc)


def verify_checksum(
    m: Module, platform: Any, name: str, packet: Value, valid: Any
) -> tuple[Value, Value]:
    """A cycle later, the message in `packet`, and whether it was both `valid` and intact."""
    recomputed = with_checksum(m, platform, name, packet[:-CHECKSUM_BITS], valid)
    given = delayed(m, packet[-CHECKSUM_BITS:], 1, f"{name}_given")
    arrived = delayed(m, Value.cast(valid), 1, f"{name}_arrived", reset=True)
    return recomputed[:-CHECKSUM_BITS], arrived & (recomputed[-CHECKSUM_BITS:] == given)
