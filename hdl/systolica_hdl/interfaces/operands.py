"""The numbers that the array multiplies, and the options that change its cells."""

from typing import Any

from amaranth import Shape, signed

from ..config import Config

OPERAND = signed(9)
"""An integer activation or weight: an int8 or a uint8, minus its zero point."""
WIDE_OPERAND = signed(16)
"""An operand on a chip with `bfloat16`: a bfloat16's bits, or an `OPERAND` in the low 9 bits."""
PAIR_OPERAND = signed(2 * OPERAND.width)
"""An operand on a chip with `int8_pairs`: a bfloat16's bits, or two `OPERAND`s. The second is 0
unless the product is paired."""

_MODE_OF_OPTION = {"bfloat16": "floating", "transposer": "transposed", "int8_pairs": "paired"}
CELL_OPTIONS = tuple(_MODE_OF_OPTION)
TWO_BYTE_MODES = ("floating", "paired")
"""The modes in which an operand takes two bytes of memory."""


def cell_options(config: Config) -> dict[str, bool]:
    """The cell options that are on, as keyword arguments for the array and what feeds it."""
    return {name: True for name in CELL_OPTIONS if getattr(config, name)}


def operand_shape(**options: bool) -> Shape:
    """What a cell with these options multiplies."""
    if options.get("int8_pairs"):
        return PAIR_OPERAND
    return WIDE_OPERAND if options.get("bfloat16") else OPERAND


def mode_flags(**options: bool) -> dict[str, int]:
    """The one-bit fields that the options add to a layout, to choose a mode at run time."""
    return {mode: 1 for option, mode in _MODE_OF_OPTION.items() if options.get(option)}


def number_modes(**options: bool) -> list[str]:
    """Those of the `mode_flags` that say what kind of number an operand is."""
    return [mode for mode in mode_flags(**options) if mode in TWO_BYTE_MODES]


def takes_two_bytes(fields: Any, config: Config) -> Any:
    """On a chip with `bfloat16`, whether the modes in `fields` make an operand two bytes long."""
    return fields["floating"] | fields["paired"] if config.int8_pairs else fields["floating"]
