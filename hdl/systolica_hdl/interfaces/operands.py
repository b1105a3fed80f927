"""The numbers that the array multiplies, and the options that change its cells."""

from amaranth import Shape, signed

from ..config import Config

OPERAND = signed(9)
"""An integer activation or weight: an int8 or a uint8, minus its zero point."""
WIDE_OPERAND = signed(16)
"""An operand on a chip with `bfloat16`: a bfloat16's bits, or an `OPERAND` in the low 9 bits."""

CELL_OPTIONS = ("bfloat16", "transposer")


def cell_options(config: Config) -> dict[str, bool]:
    """The cell options that are on, as keyword arguments for the array and what feeds it."""
    return {name: True for name in CELL_OPTIONS if getattr(config, name)}


def operand_shape(bfloat16: bool) -> Shape:
    return WIDE_OPERAND if bfloat16 else OPERAND


def mode_flags(*, bfloat16: bool = False, transposer: bool = False) -> dict[str, int]:
    """The one-bit fields that the options add to a layout, to choose a mode at run time."""
    flags = {}
    if bfloat16:
        flags["floating"] = 1
    if transposer:
        flags["transposed"] = 1
    return flags
