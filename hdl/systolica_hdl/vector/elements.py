"""Conversion between a vector's 32-bit lanes and its packed 8-, 16- or 32-bit elements in the
buffer.
"""

from amaranth import Cat, Module, Mux, Value

from ..config import Config
from ..isa import Element
from ..parts.pipeline import one_hot_mux, wire

INTEGERS = [element for element in Element if element <= Element.INT32]
"""The elements that are moved. A float is moved as the integer of its size."""


def beats_of(config: Config, element: Element) -> int:
    """The accesses to the buffer that one vector takes."""
    return -(-config.lanes * element.bytes // config.row_bytes)


def _has_size(element: Value, size: int) -> Value:
    return element[1:] == size.bit_length() - 1


def _by_size(element: Value, values: dict[int, Value]) -> Value:
    return one_hot_mux((_has_size(element, size), value) for size, value in values.items())


def last_byte(last_lane: Value, element: Value) -> Value:
    """The index of the last byte of lane `last_lane`."""
    return _by_size(element, {1: last_lane, 2: Cat(1, last_lane), 4: Cat(1, 1, last_lane)})


def unpack(m: Module, raw: Value, element: Value) -> Value:
    """32-bit lanes from the elements at the start of `raw`."""
    extend = wire(m, (element == Element.INT8) | (element == Element.INT16))

    def widened(bits: int) -> Value:
        items = [raw.word_select(lane, bits) for lane in range(len(raw) // 32)]
        signs = wire(m, Mux(extend, Cat(item[-1] for item in items), 0))
        return Cat(Cat(item, signs[lane].replicate(32 - bits)) for lane, item in enumerate(items))

    unpacked = wire(m, _by_size(element, {1: widened(8), 2: widened(16), 4: raw}))
    return unpacked


def pack(words: Value, element: Value) -> Value:
    """The low bytes of 32-bit lanes, side by side. What follows them has no meaning."""
    lanes = [words.word_select(lane, 32) for lane in range(len(words) // 32)]
    packed = words
    for size in (2, 1):
        narrow = Cat(lane[: 8 * size] for lane in lanes)
        chosen = Mux(_has_size(element, size), narrow, packed[: len(narrow)])
        packed = Cat(chosen, packed[len(narrow) :])
    return packed
