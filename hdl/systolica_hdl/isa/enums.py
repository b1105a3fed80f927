"""The enumerations of the instruction set: engines, memories, faults and operand values."""

from enum import IntEnum
from typing import NamedTuple


class Engine(IntEnum):
    """Each engine runs its own instructions in order, concurrently with the other engines.

    Only a chip with links has the last two.
    """

    LOAD = 0
    WEIGHTS = 1
    MATRIX = 2
    VECTOR = 3
    STORE = 4
    SEND = 5
    RECEIVE = 6


class Link(IntEnum):
    """One of a chip's four ports. A neighbour sees the same link as the opposite one."""

    NORTH = 0
    SOUTH = 1
    WEST = 2
    EAST = 3

    @classmethod
    def along(cls, axis: int, step: int) -> "Link":
        """The port that leads along an axis of the mesh (0 for rows), by a `step` of 1 or -1."""
        return cls(2 * axis + (1 if step > 0 else 0))

    @property
    def axis(self) -> int:
        """The axis of the mesh that the link runs along: 0 for north and south."""
        return self // 2

    @property
    def step(self) -> int:
        """How the neighbour's position along `axis` differs from this chip's."""
        return 1 if self % 2 else -1

    @property
    def opposite(self) -> "Link":
        return Link(self ^ 1)


class Segment(IntEnum):
    """A window of external memory, whose base and size the host sets in registers."""

    CONSTANTS = 0
    INPUT = 1
    OUTPUT = 2
    WORK = 3

    @property
    def writable(self) -> bool:
        return self >= Segment.OUTPUT


class Fault(IntEnum):
    """Why the chip stopped before it reached `halt`."""

    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    ILLEGAL_OPERAND = 2
    CODE_ADDRESS = 3
    MEMORY_ADDRESS = 4
    BUFFER_ADDRESS = 5
    ACCUMULATOR_ADDRESS = 6
    TABLE_ADDRESS = 7
    TILE_SHAPE = 8
    BUS_ERROR = 9
    INDEX = 10
    BRANCH = 11
    NORTH_LINK = 12
    SOUTH_LINK = 13
    WEST_LINK = 14
    EAST_LINK = 15


class Space(IntEnum):
    """An on-chip memory that the vector unit reaches. The table can only be written."""

    BUFFER = 0
    ACCUMULATORS = 1
    TABLE = 2


class Element(IntEnum):
    """How lanes are stored in the buffer, little-endian. Reads extend integers and writes
    truncate them. A lane holds a float as the bits of a float32. A write to bfloat16 rounds to
    nearest with ties to even, overflows to infinity, flushes subnormals and keeps NaN."""

    INT8 = 0
    UINT8 = 1
    INT16 = 2
    UINT16 = 3
    INT32 = 4
    FLOAT32 = 5
    BFLOAT16 = 6

    @property
    def bytes(self) -> int:
        if self in (Element.INT8, Element.UINT8):
            return 1
        return 4 if self in (Element.INT32, Element.FLOAT32) else 2


class Arithmetic(IntEnum):
    """The type of `activate`'s source and terms. integer: int32. float: float32. from_integer:
    float32 terms, and an int32 source that is first rounded to the nearest float32."""

    INTEGER = 0
    FLOAT = 1
    FROM_INTEGER = 2


class Term(IntEnum):
    """The term of `activate`'s formula that its second operand supplies."""

    NONE = 0
    BIAS = 1
    MULTIPLIER = 2
    SHIFT = 3
    OFFSET = 4
    LOW = 5
    HIGH = 6


class Rounding(IntEnum):
    """How the exact product p is divided by 2^shift.

    floor: toward minus infinity. away: to nearest, ties away from zero. double: as TFLite does,
    to nearest with ties upward over the first 31 bits, then as `away` over the rest. float: as
    float32 does, with the left factor and then p rounded to 24 significant bits first, and all
    three roundings to nearest with ties to even.
    """

    FLOOR = 0
    AWAY = 1
    DOUBLE = 2
    FLOAT = 3


class Function(IntEnum):
    """The formula's last step. lookup: the table's entry at the clamped value's low 8 bits.
    leading_zeros: their count. The others are for floats. to_integer: the clamped value as an
    int32, toward zero and saturated, with 0 for NaN. less and equal compare and select in place of
    the clamp: the bits of `high` where the value is less than `low`, or equal to it, else 0."""

    NONE = 0
    LOOKUP = 1
    LEADING_ZEROS = 2
    TO_INTEGER = 3
    LESS = 4
    EQUAL = 5


class Reduction(IntEnum):
    """How results are combined, lane by lane, along inner loops and in their order. Integer sums
    wrap as int32 does."""

    NONE = 0
    SUM = 1
    MAX = 2


class Channels(IntEnum):
    """The terms that are per channel, and so differ by lane. Each group of lanes has a block in the
    buffer, with L 32-bit biases and, for `all`, then L 32-bit multipliers and L one-byte shifts.
    The groups' blocks are contiguous. With `short_biases` the biases have 16 bits."""

    NONE = 0
    BIAS = 1
    ALL = 2

    def block_bytes(self, lanes: int) -> int:
        """The size of one lane group's block, with biases of 32 bits."""
        return ChannelBlock(self).size(lanes)


class ChannelBlock(NamedTuple):
    """The layout of a lane group's block of per-channel terms."""

    channels: Channels
    short_biases: bool = False

    @property
    def term_bytes(self) -> tuple[int, ...]:
        """The size of each term that the block holds for a lane, in the block's order."""
        bias = 2 if self.short_biases else 4
        return {Channels.NONE: (), Channels.BIAS: (bias,), Channels.ALL: (bias, 4, 1)}[
            self.channels
        ]

    def size(self, lanes: int) -> int:
        return sum(self.term_bytes) * lanes
