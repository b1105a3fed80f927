"""The instructions and their operands. Everything else about the instruction set derives from here.

N is an array's size, and L the number of lanes: the columns of all arrays together. Loops are
listed innermost first. Buffer addresses count bytes and may be unaligned; accumulator addresses
count rows. Address arithmetic wraps at the operand's width.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..config import LONG_ADDRESS_BITS, SHORT_ADDRESS_BITS, Config
from .enums import (
    Arithmetic,
    ChannelBlock,
    Channels,
    Element,
    Engine,
    Function,
    Link,
    Reduction,
    Rounding,
    Segment,
    Space,
    Term,
)
from .fields import (
    ADDRESS,
    COUNT,
    FLAG,
    OFFSET,
    SIZE,
    Kind,
    Operands,
    choice,
    group,
    number,
    operand,
)

INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1
_INT32 = number(32, signed=True)
_ZERO_POINT = number(9, signed=True)
_FLOATING = FLAG.only_with("bfloat16")
_PAIRED = FLAG.only_with("int8_pairs")
_OFFSET_HIGH = number(LONG_ADDRESS_BITS - SHORT_ADDRESS_BITS).only_with("long_addresses")

FLOAT_TERMS = {"bias": -0.0, "multiplier": 1.0, "offset": -0.0, "low": -math.inf, "high": math.inf}
"""The neutral value of each term of the float formula."""


def float_bits(value: float) -> int:
    """The int32 that has the bits of the nearest float32."""
    with np.errstate(over="ignore"):
        return int(np.float32(value).view(np.int32))


@dataclass(frozen=True, kw_only=True)
class Instruction(Operands):
    """Any instruction. `mnemonic` is its name in assembly."""

    mnemonic: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class Nop(Instruction):
    """Do nothing."""

    mnemonic = "nop"


@dataclass(frozen=True, kw_only=True)
class Sync(Instruction):
    """Hold later instructions back until every earlier one has retired."""

    mnemonic = "sync"


@dataclass(frozen=True, kw_only=True)
class Interrupt(Instruction):
    """Sync, then interrupt the host and go on."""

    mnemonic = "interrupt"


@dataclass(frozen=True, kw_only=True)
class Halt(Instruction):
    """Sync, then stop and interrupt the host."""

    mnemonic = "halt"


@dataclass(frozen=True, kw_only=True)
class EngineInstruction(Instruction):
    """An instruction that an engine runs.

    Each `(engine, distance)` in `after` holds it back until the distance-th most recent earlier
    instruction of that engine has retired, and with it all that came before on that engine.
    Each `(operand, register)` in `indexed` adds a scalar register to that operand, which wraps.
    """

    engine: ClassVar[Engine]
    after: tuple[tuple[Engine, int], ...] = ()
    indexed: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Transfer(EngineInstruction):
    """A copy of `counts[1]` × `counts[0]` runs of `size` bytes, aligned or not on either side."""

    offset: int = operand(OFFSET, "first byte in the segment")
    segment: Segment = operand(choice(Segment), "window of external memory")
    address: int = operand(ADDRESS, "first byte in the buffer", word=True)
    size: int = operand(SIZE, "bytes in a run")
    counts: tuple[int, ...] = operand(COUNT, "runs in each loop", loops=2, word=True)
    buffer_strides: tuple[int, ...] = operand(ADDRESS, "bytes between runs", loops=2, word=True)
    memory_strides: tuple[int, ...] = operand(OFFSET, "bytes between runs", loops=2)
    offset_high: int = operand(_OFFSET_HIGH, "times 4 GiB, added to `offset`", word=True)

    @property
    def whole_offset(self) -> int:
        return self.offset + (self.offset_high << SHORT_ADDRESS_BITS)


@dataclass(frozen=True, kw_only=True)
class ReadHostMemory(Transfer):
    """Copy runs of bytes from external memory to the unified buffer."""

    mnemonic = "read_host_memory"
    engine = Engine.LOAD


@dataclass(frozen=True, kw_only=True)
class WriteHostMemory(Transfer):
    """Copy runs of bytes from the unified buffer to the output or the work segment."""

    mnemonic = "write_host_memory"
    engine = Engine.STORE


@dataclass(frozen=True, kw_only=True)
class ReadWeights(EngineInstruction):
    """Append `runs` × `depth` rows of L weights to the weight FIFO.

    Each run is cut into tiles of N rows, and its last tile may be shorter. In external memory
    the rows follow each other, each padded to the port's width, from an offset that is a multiple
    of that. It retires when its last row is in the FIFO.

    If `transposed`, it is a column's weights that lie side by side in the buffer, and `strides[0]`
    leads from column to column. A row then takes a read for each array. Columns past `width`, in
    all runs together, are not read and hold zero bytes.

    If `packed`, it reads one run of `packed_rows` rows of L bytes, and the weights are unpacked
    from those. Bytes that they lack count as zeros, and any to spare are dropped.

    If `paired`, each weight of a row is two bytes side by side, as a bfloat16 is.
    """

    mnemonic = "read_weights"
    engine = Engine.WEIGHTS

    offset: int = operand(OFFSET, "first byte in the segment")
    segment: Segment = operand(choice(Segment), "window of external memory")
    from_buffer: bool = operand(FLAG, "read the unified buffer, not external memory")
    unsigned: bool = operand(FLAG, "weights are uint8, not int8")
    zero_point: int = operand(_ZERO_POINT, "subtracted from each weight, in 9 bits")
    depth: int = operand(COUNT, "rows in a run", word=True)
    runs: int = operand(COUNT, "runs")
    address: int = operand(ADDRESS, "first byte in the buffer", word=True)
    strides: tuple[int, ...] = operand(ADDRESS, "buffer bytes between rows, then runs", loops=2)
    floating: bool = operand(_FLOATING, "weights are bfloat16")
    transposed: bool = operand(FLAG.only_with("transposer"), "the buffer holds columns, not rows")
    width: int = operand(COUNT.only_with("transposer"), "columns of transposed weights")
    packed: bool = operand(FLAG.only_with("packed_weights"), "the rows are packed", word=True)
    packed_rows: int = operand(COUNT.only_with("packed_weights"), "rows that hold them packed")
    packed_bits: int = operand(
        number(4).only_with("packed_weights"), "bits of every packed weight; 0 if headers say"
    )
    paired: bool = operand(_PAIRED, "each weight is a pair of bytes")
    offset_high: int = operand(_OFFSET_HIGH, "times 4 GiB, added to `offset`")

    @property
    def whole_offset(self) -> int:
        return self.offset + (self.offset_high << SHORT_ADDRESS_BITS)

    @property
    def operand_bytes(self) -> int:
        return 2 if self.floating or self.paired else 1


@dataclass(frozen=True, kw_only=True)
class MatrixMultiply(EngineInstruction):
    """Multiply, or convolve, rows of the buffer by tiles from the weight FIFO.

    For each group g of L output columns, then each kernel position (v, u) with u innermost, it
    takes one run of `depth` weight rows w from the FIFO. Pixel (b, j, i), with i innermost, owns
    one accumulator row; pixels follow each other from `accumulator`, and then groups do. To its
    column c is added the sum over k < depth of `w[k, c] · a(x, y)`, where

        y = y_start + j·strides[1] + v·kernel_strides[1]
        x = x_start + i·strides[0] + u·kernel_strides[0] + (k·strides[0] + c if depthwise else k)
        a(x, y) = buffer[address + g·group_stride + b·strides[2] + y + x] − zero_point

    Padding is supplied on the fly: a is 0, and nothing is read, unless 0 ≤ x < x_limit and
    0 ≤ y < y_limit. A limit of 0 turns its test off. In a depthwise product `depth` is at most N,
    and a is also 0 in columns past `width`. All L columns of a row are always written.

    A `multiline` product is a depthwise one that reads a window of `counts[0] + fill[0]` by
    `counts[1] + fill[1]` pixels, line by line. Its columns are cut into segments of H rows. Weight
    row k = s·H + t multiplies the window's pixel i + t of line j + `fill[1]` − s, or 0 if the
    window has no such pixel: that pair replaces `i + k` and `j` above.

    If `floating`, operands are bfloat16, so c and a dense k count twice in x, and there is no zero
    point or byte shift. Each product is rounded to float32. A tile's N products are added to +0 in
    the order of k, and that sum to the row, or to +0 where it overwrites it; all in float32. A term
    that a short tile lacks is +0, and so is a padded one in a dense product.

    If `paired`, each operand of a dense product is two bytes, so k counts twice in x. A cell adds
    the product of the first bytes and that of the second ones. A pair's first byte says whether
    both are padding.
    """

    mnemonic = "matrix_multiply"
    engine = Engine.MATRIX

    address: int = operand(ADDRESS, "buffer byte at x = y = 0")
    accumulator: int = operand(number(16), "first accumulator row")
    accumulate: bool = operand(FLAG, "add to the rows, in place of overwriting them")
    depthwise: bool = operand(FLAG, "each column filters its own channel")
    byte_shift: int = operand(
        Kind("byte shift", lambda config: 2 if config.wide_operands else 0),
        "multiply the sums by 256 to this power, for the high bytes of wide operands",
    )
    floating: bool = operand(_FLOATING, "operands are bfloat16, and sums float32")
    x_start: int = operand(ADDRESS, "x of the first byte", word=True)
    y_start: int = operand(ADDRESS, "y of the first byte")
    counts: tuple[int, ...] = operand(COUNT, "pixels along i, j and b", loops=3, word=True)
    depth: int = operand(COUNT, "weight rows at each kernel position", word=True)
    width: int = operand(COUNT, "output columns, in all groups together")
    unsigned: bool = operand(FLAG, "activations are uint8, not int8")
    zero_point: int = operand(_ZERO_POINT, "subtracted from each activation, in 9 bits")
    strides: tuple[int, ...] = operand(ADDRESS, "bytes along i, j and b", loops=3, word=True)
    group_stride: int = operand(ADDRESS, "bytes between groups")
    kernel: tuple[int, ...] = operand(COUNT, "kernel positions along u and v", loops=2, word=True)
    kernel_strides: tuple[int, ...] = operand(ADDRESS, "bytes along u and v", loops=2, word=True)
    x_limit: int = operand(ADDRESS, "x at which padding starts again", word=True)
    y_limit: int = operand(ADDRESS, "y at which padding starts again")
    multiline: bool = operand(
        FLAG.only_with("line_buffers"), "each segment of a column filters a line", word=True
    )
    fill: tuple[int, ...] = operand(
        number(3).only_with("line_buffers"), "pixels, then lines, that fill the filter", loops=2
    )
    paired: bool = operand(_PAIRED, "each operand is a pair of bytes")

    @property
    def operand_bytes(self) -> int:
        return 2 if self.floating or self.paired else 1


VECTOR_LOOPS = 4


@dataclass(frozen=True, kw_only=True)
class Vectors(Operands):
    """Where `activate` finds, or leaves, one vector for each iteration of its loops."""

    address: int = operand(ADDRESS, "first buffer byte, accumulator row or table entry", word=True)
    space: Space = operand(choice(Space), "memory")
    element: Element = operand(
        choice(Element, Element.FLOAT32), "type in the buffer; other spaces hold 32 bits"
    )
    broadcast: bool = operand(FLAG, "read one element of the buffer into every lane")
    group_stride: int = operand(ADDRESS, "step between groups of L lanes")
    strides: tuple[int, ...] = operand(ADDRESS, "step of each loop", loops=VECTOR_LOOPS, word=True)


@dataclass(frozen=True, kw_only=True)
class Activate(EngineInstruction):
    """Run one formula over vectors: requantization, and every other operation on lanes.

    The `width` lanes are taken in groups of L, outermost, and each group runs the four loops.
    Lanes past `width` are neither read nor written. Each lane computes

        y = function(min(max(round((source + bias) · multiplier / 2^shift) + offset, low), high))

    where `source + bias` wraps as int32 does and the rest is exact. Terms come from `second` if
    it is named for them, else from the channel blocks, else from the instruction. A shift is its
    value's low 6 bits. With a reduction, only the last iteration of the reduced loops writes.
    The table takes its entries from lane 0. It sees the results of every earlier `activate`.

    In float `arithmetic` there is no shift, and each sum and product is rounded to float32: to
    nearest with ties to even, with subnormals read and written as zeros. The clamp passes NaN on,
    and every NaN that is computed is 0x7fc00000. A term that is given as a float is stored as
    its bits.
    """

    mnemonic = "activate"
    engine = Engine.VECTOR

    source: Vectors = group(Vectors, "the vectors that enter the formula")
    second: Vectors = group(Vectors, "the vectors that supply `term`")
    result: Vectors = group(Vectors, "where results go")
    channel_address: int = operand(ADDRESS, "buffer byte of the first channel block", word=True)
    width: int = operand(SIZE, "lanes, in all groups together")
    channels: Channels = operand(choice(Channels), "terms that the channel blocks hold")
    counts: tuple[int, ...] = operand(
        COUNT, "iterations of each loop", loops=VECTOR_LOOPS, word=True
    )
    reduction: Reduction = operand(choice(Reduction), "how iterations are combined")
    reduced_loops: int = operand(
        Kind("1 to 4", lambda _: 2, minimum=1), "inner loops that the reduction covers"
    )
    multiplier: int = operand(_INT32, "term", 1, word=True)
    shift: int = operand(number(6), "term")
    rounding: Rounding = operand(choice(Rounding), "how the shift rounds")
    term: Term = operand(choice(Term), "the term that `second` supplies")
    function: Function = operand(choice(Function, Function.TO_INTEGER), "the formula's last step")
    arithmetic: Arithmetic = operand(choice(Arithmetic, Arithmetic.FLOAT), "integers or floats")
    bias: int = operand(_INT32, "term")
    offset: int = operand(_INT32, "term")
    low: int = operand(_INT32, "term", INT32_MIN)
    high: int = operand(_INT32, "term", INT32_MAX)
    short_biases: bool = operand(
        FLAG.only_with("short_biases"), "the channel blocks' biases are int16", word=True
    )

    @property
    def block(self) -> ChannelBlock:
        return ChannelBlock(self.channels, self.short_biases)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in FLOAT_TERMS:
            if isinstance(value := getattr(self, name), float):
                object.__setattr__(self, name, float_bits(value))

    @classmethod
    def of_floats(cls, **operands: Any) -> "Activate":
        """An `activate` in float arithmetic, whose other terms are neutral."""
        return cls(**{"arithmetic": Arithmetic.FLOAT, **FLOAT_TERMS, **operands})


@dataclass(frozen=True, kw_only=True)
class Message(EngineInstruction):
    """Bytes that cross a link, in whole words. Each way of a link keeps its words in order."""

    address: int = operand(ADDRESS, "first byte in the buffer")
    link: Link = operand(choice(Link), "port")
    size: int = operand(SIZE, "bytes")


@dataclass(frozen=True, kw_only=True)
class Send(Message):
    """Send bytes of the unified buffer to a neighbour, with zeros to fill the last word.

    It retires when its port has them all. The two ends of a link hold `link_words` each, so
    beyond that it waits for the neighbour to receive.
    """

    mnemonic = "send"
    engine = Engine.SEND


@dataclass(frozen=True, kw_only=True)
class Receive(Message):
    """Wait for a neighbour's next words, and copy their first bytes to the unified buffer."""

    mnemonic = "receive"
    engine = Engine.RECEIVE


ENGINE_INSTRUCTIONS: dict[Engine, type[EngineInstruction]] = {
    cls.engine: cls
    for cls in (ReadHostMemory, ReadWeights, MatrixMultiply, Activate, WriteHostMemory)
} | {Engine.SEND: Send, Engine.RECEIVE: Receive}


def engines(config: Config) -> dict[Engine, type[EngineInstruction]]:
    """The engines that a chip has, each with the instruction that it runs."""
    return {e: cls for e, cls in ENGINE_INSTRUCTIONS.items() if config.links or e < Engine.SEND}


INSTRUCTIONS: tuple[type[Instruction], ...] = (
    *ENGINE_INSTRUCTIONS.values(),
    Nop,
    Sync,
    Interrupt,
    Halt,
)
