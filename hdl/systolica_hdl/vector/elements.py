"""Conversion between a vector's 32-bit lanes and its packed 8-, 16- or 32-bit elements in the
buffer.

The hardware names an element's size by its `size_code`: 0, 1 or 2 for 1, 2 or 4 bytes.
"""

from amaranth import Cat, Module, Mux, Value

from ..config import Config
from ..parts.pipeline import binary_mux, wire

BYTE, HALF_WORD, WORD = range(3)
"""The size codes."""
BROADCAST = 3
"""In place of a size code: every lane takes the first lane's element."""


def size_code(element: Value) -> Value:
    """The size of an `Element`. A float is moved as the integer of its size."""
    return Cat(element[1], element[2] & ~element[1])


def beats_of(config: Config, size: int) -> int:
    """The accesses to the buffer that fill the lanes with elements of this size code."""
    return -(-(config.vector_lanes << size) // config.row_bytes)


def by_size(size: Value, byte: Value, half_word: Value, word: Value) -> Value:
    return binary_mux(size, [byte, half_word, word])


def first_byte(lane: Value, size: Value) -> Value:
    """The index of the first byte of lane `lane`."""
    return by_size(size, lane, Cat(0, lane), Cat(0, 0, lane))


def last_byte(lane: Value, size: Value) -> Value:
    """The index of the last byte of lane `lane`."""
    return by_size(size, lane, Cat(1, lane), Cat(1, 1, lane))


def unpack(m: Module, raw: Value, size: Value, is_signed: Value, layout: Value) -> list[Value]:
    """32-bit lanes from the elements at the start of `raw`. `layout` is `size` or `BROADCAST`."""

    def choices(lane: int) -> list[Value]:
        byte, half_word, word = (raw.word_select(lane, bits) for bits in (8, 16, 32))
        sign = wire(m, is_signed & Mux(size[0], half_word[-1], byte[-1]))
        signs = wire(m, Mux(sign, 0xFF_FFFF, 0))
        return [Cat(byte, signs), Cat(half_word, signs[:16]), word]

    first = wire(m, by_size(size, *choices(0)))
    others = range(1, len(raw) // 32)
    return [first, *(binary_mux(layout, [*choices(lane), first]) for lane in others)]


def pack(words: Value, size: Value) -> Value:
    """The low bytes of 32-bit lanes, side by side. What follows them has no meaning."""
    lanes = [words.word_select(lane, 32) for lane in range(len(words) // 32)]
    packed = words
    for bits, is_wider in ((16, size[1]), (8, size.any())):
        narrow = Cat(lane[:bits] for lane in lanes)
        packed = Cat(Mux(is_wider, packed[: len(narrow)], narrow), packed[len(narrow) :])
    return packed
