"""The hardware that has been added since release 1.0.

As in RISC-V, new hardware comes as optional extensions to a base that never changes. Each has a
boolean key in `Config` and a bit in the `extensions` register. `docs/extensions.md` says how to
add one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .errors import SystolicaError

EXTENSION_BITS = 24
"""Width of the list in the `extensions` register."""


@dataclass(frozen=True)
class Extension:
    """`bit` is its place in the `extensions` register, which never changes once released.

    `used_by(instruction)` says whether an instruction needs it, and `encoded_by(located)` whether
    the words that it was decoded from do. Both are None for an extension that no program can depend
    on, such as one that only makes the chip faster. `part_of` is a key of release 1.0 that includes
    the extension, so that no program needs it on a chip with that key.
    """

    bit: int
    used_by: Callable[[Any], bool] | None = None
    encoded_by: Callable[[Any], bool] | None = None
    part_of: str | None = None

    @property
    def can_be_needed(self) -> bool:
        return bool(self.used_by or self.encoded_by)

    def is_needed(self, located: Any) -> bool:
        """Whether a decoded instruction needs it."""
        used = self.used_by and self.used_by(located.instruction)
        return bool(used or (self.encoded_by and self.encoded_by(located)))


def _sets_any(**defaults: object) -> Callable[[Any], bool]:
    """A test of whether an instruction has one of these operands at other than its default."""
    return lambda op: any(getattr(op, name, value) != value for name, value in defaults.items())


def _uses_floats(op: Any) -> bool:
    if not hasattr(op, "arithmetic"):
        return False
    operands = op.source, op.second, op.result
    return bool(op.arithmetic) or any("FLOAT" in each.element.name for each in operands)


EXTENSIONS: dict[str, Extension] = {
    "extension_registers": Extension(bit=0),
    "line_buffers": Extension(bit=1, used_by=_sets_any(multiline=False, fill=(0, 0))),
    "packed_weights": Extension(
        bit=2, used_by=_sets_any(packed=False, packed_rows=1, packed_bits=0)
    ),
    "vector_overlap": Extension(bit=3),
    "compact_code": Extension(bit=4, encoded_by=lambda located: located.implied_words > 0),
    "short_biases": Extension(bit=5, used_by=_sets_any(short_biases=False)),
    "long_bursts": Extension(bit=6),
    "float_lanes": Extension(bit=7, used_by=_uses_floats, part_of="bfloat16"),
    "wide_rows": Extension(bit=8),
    "int8_pairs": Extension(bit=9, used_by=_sets_any(paired=False)),
    "long_addresses": Extension(bit=10, used_by=_sets_any(offset_high=0)),
}
"""Every extension, by its config key."""


class MissingExtension(SystolicaError):
    """A program needs extensions that a chip lacks."""

    def __init__(self, keys: Iterable[str], chip: str, remedy: str) -> None:
        names = sorted(keys)
        super().__init__(
            f"the program needs the extension{'s' if len(names) > 1 else ''} {', '.join(names)}, "
            f"which {chip} lacks; {remedy}"
        )


def extension_mask(keys: Iterable[str]) -> int:
    """The value of the `extensions` register on a chip that has these extensions."""
    return sum(1 << EXTENSIONS[key].bit for key in keys)


def extensions_in(mask: int) -> frozenset[str]:
    """The extensions that a register's value lists. Bits from a later release are ignored."""
    return frozenset(key for key, extension in EXTENSIONS.items() if mask >> extension.bit & 1)


def extensions_used(decoded: Iterable[Any], config: Any) -> frozenset[str]:
    """The extensions that at least one of the instructions, decoded for `config`, needs."""
    unused = {
        key: each
        for key, each in EXTENSIONS.items()
        if key in config.required_extensions
        and not (each.part_of and getattr(config, each.part_of))
    }
    offered = frozenset(unused)
    for located in decoded:
        unused = {key: each for key, each in unused.items() if not each.is_needed(located)}
    return offered - unused.keys()
