"""How the chips of a slice are joined."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .errors import SystolicaError

if TYPE_CHECKING:
    from .isa import Link

SHAPES = ((1, 1), (2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16))
SLICES = {
    name: shape
    for shape in SHAPES
    for name in (f"{shape[0]}x{shape[1]}", f"v5litepod-{math.prod(shape)}")
}
WRAPPED_LENGTH = 16


@dataclass(frozen=True)
class Topology:
    """A grid of chips, numbered row by row. Axis 0 runs south, and axis 1 east.

    An axis of 16 chips is a ring. Shorter ones are lines, unless `wrap` closes them too.
    """

    shape: tuple[int, int] = (1, 1)
    wrap: bool = False

    def __post_init__(self) -> None:
        if len(self.shape) != 2 or not all(1 <= size <= WRAPPED_LENGTH for size in self.shape):
            raise SystolicaError(f"a slice has two axes of 1 to 16 chips, not {self.shape}")

    @classmethod
    def named(cls, name: "TopologySource", *, wrap: bool = False) -> "Topology":
        """From a shape such as `2x4` or `(2, 4)`, or a name such as `v5litepod-8`."""
        if isinstance(name, Topology):
            return cls(name.shape, name.wrap or wrap)
        is_shape = isinstance(name, Iterable) and not isinstance(name, str)
        spelt = "x".join(map(str, name)) if is_shape else str(name)
        if (key := "".join(spelt.split()).lower().replace("×", "x")) not in SLICES:
            shapes = ", ".join(str(cls(shape)) for shape in SHAPES)
            raise SystolicaError(
                f"unknown slice {name!r}; the largest is a whole pod of {math.prod(SHAPES[-1])} "
                f"chips; choose from {shapes}, or v5litepod-N for the one with N chips"
            )
        return cls(SLICES[key], wrap)

    def __str__(self) -> str:
        return f"{self.shape[0]}x{self.shape[1]}"

    @property
    def chips(self) -> int:
        return math.prod(self.shape)

    def position(self, chip: int) -> tuple[int, int]:
        return divmod(chip, self.shape[1])

    def is_ring(self, axis: int) -> bool:
        return self.shape[axis] == WRAPPED_LENGTH or (self.wrap and self.shape[axis] > 1)

    def neighbour(self, chip: int, link: "Link") -> int | None:
        """The chip at the other end of a link, which it reaches by `link.opposite`."""
        position, length = list(self.position(chip)), self.shape[link.axis]
        position[link.axis] += link.step
        if not (0 <= position[link.axis] < length or self.is_ring(link.axis)):
            return None
        position[link.axis] %= length
        return position[0] * self.shape[1] + position[1]

    @property
    def wires(self) -> list[tuple[int, "Link", int]]:
        """Each way of each link: the chip that sends, its port, and the chip that receives."""
        from .isa import Link  # it loads numpy, which a list of slices does not need

        ends = ((chip, link) for chip in range(self.chips) for link in Link)
        return [(c, link, to) for c, link in ends if (to := self.neighbour(c, link)) is not None]

    def host(self, chip: int) -> int:
        """One host drives a slice of up to 8 chips. A larger one has a host for each 2×2."""
        row, column = self.position(chip)
        return 0 if self.chips <= 8 else row // 2 * -(-self.shape[1] // 2) + column // 2

    def name_of(self, chip: int) -> str:
        return f"chip {chip} at {self.position(chip)}"


TopologySource = Topology | str | Sequence[int]
