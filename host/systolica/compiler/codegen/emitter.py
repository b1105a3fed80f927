"""The `Emitter`, which collects a program's instructions and constants and hands out scratch space.

Kernels are lowered as if instructions ran one at a time. Later passes find the dependencies between
them, so reusing scratch space too early can cost cycles but never gives a wrong result.
"""

from dataclasses import dataclass, replace

from systolica_hdl.config import ACCUMULATOR_BANKS, SHORT_ADDRESS_BITS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    Element,
    EngineInstruction,
    Instruction,
    ReadWeights,
    Segment,
    Transfer,
)

from ...ir import Tensor
from ..limits import require_instructions
from ..loops import ceil_div
from ..machine.accesses import Access
from ..machine.ir import Task
from ..memory.allocation import Place, Placement
from ..memory.pool import ConstantPool


@dataclass(frozen=True)
class ProductTail:
    """How a matrix product ends, so that the next kernel can choose tiles that overlap it.

    The channels of `output` from `late_channel` on are written last. Between two of the product's
    requantizations, the vector unit is idle for `vector_gap` cycles.
    """

    output: Tensor | None = None
    late_channel: int = 0
    vector_gap: float = 0
    tile: tuple[int, int] | None = None
    """The pixels and the channels of its output tiles."""


def element(tensor: Tensor) -> Element:
    """The instruction set's name for the type of `tensor`'s elements."""
    try:
        return Element[tensor.dtype.name.upper()]
    except KeyError:
        types = ", ".join(each.name.lower() for each in Element)
        raise SystolicaError(f"{tensor.name} is {tensor.dtype}; the chip has {types}") from None


class Emitter:
    """The state that all kernels share while they are lowered."""

    def __init__(self, config: Config, placement: Placement, constants: ConstantPool) -> None:
        self.config = config
        self.tasks: list[Task] = []
        self.constants = constants
        self.table: bytes | None = None
        """The contents of the vector unit's lookup table, so that it is not loaded again."""
        self.idle_port_cycles = 0.0
        """Estimated recent idle time of the memory port, which prefetches of weights can use."""
        self.packs_weights = True
        """Whether the most recently tiled product, if there is one, has packed weights."""
        self.tail = ProductTail()
        """How the most recently tiled product ends. Most other kernels reset it."""
        self.layer = ""
        """The layer that emitted instructions are charged to."""
        self.scratch: list[range] = []
        """The scratch space that has been handed out since the current kernel began."""
        self.grouped_tiles = 0
        """The tiles of grouped products so far, which take turns in the accumulators."""
        self._places = placement.places
        self._resident_constants: dict[bytes, int] = {}
        self._scratch_start, self._arena_start, self._next_bank = 0, config.buffer_bytes, 0

    def begin(self, layer: str, scratch_start: int, resident_constants: dict[bytes, int]) -> None:
        """Start a kernel. The buffer is free from `scratch_start` on, and holds the
        `resident_constants` at the given addresses."""
        self.layer, self._scratch_start = layer, scratch_start
        self._resident_constants, self.scratch = resident_constants, []

    def emit(
        self,
        instruction: EngineInstruction,
        prelude: tuple[Instruction, ...] = (),
        reads: tuple[Access, ...] = (),
        writes: tuple[Access, ...] = (),
    ) -> None:
        if isinstance(instruction, Transfer | ReadWeights):
            high, low = divmod(instruction.offset, 1 << SHORT_ADDRESS_BITS)
            if high:
                instruction = replace(instruction, offset=low, offset_high=high)
        self.tasks.append(Task(instruction, self.layer, prelude, reads, writes))
        require_instructions(len(self.tasks), self.layer)

    def is_resident(self, tensor: Tensor) -> bool:
        """Whether `tensor` lies in the unified buffer, and so needs no load or store."""
        if tensor.data is None:
            return self._places[tensor].segment is None
        return tensor.content in self._resident_constants

    def place(self, tensor: Tensor) -> Place:
        if tensor.data is None:
            return self._places[tensor]
        if tensor.content in self._resident_constants:
            return Place(None, self._resident_constants[tensor.content])
        return Place(Segment.CONSTANTS, self.constant_offset(tensor.content))

    def constant_offset(self, data: bytes) -> int:
        """The offset of `data` in the constants segment, to which it is added on first use."""
        return self.constants.offset(data)

    @property
    def staging_bytes(self) -> int:
        """The bytes of the buffer that the current kernel may use as scratch space."""
        return self.config.buffer_bytes - self._scratch_start

    def arena(self, size: int) -> int:
        """Allocate a kernel's `size` bytes of scratch space, and return their address.

        The free part of the buffer is used as a ring, so a kernel gets the bytes that have been
        idle longest, and its loads can run while earlier kernels still compute.
        """
        assert size <= self.staging_bytes
        if size and self._arena_start - size < self._scratch_start:
            self._arena_start = self.config.buffer_bytes
        self._arena_start -= size
        self.scratch.append(range(self._arena_start, self._arena_start + size))
        return self._arena_start

    def product_rows(self, rows: int) -> int:
        """Allocate accumulator rows in the banks after the last product's, and return the first.

        Products that fit one bank leave the last bank to the vector unit's temporaries.
        """
        banks = ceil_div(rows, self.config.bank_rows)
        first = ceil_div(self._next_bank, banks) * banks
        if first + banks > ACCUMULATOR_BANKS - (banks == 1):
            first = 0
        self._next_bank = first + banks
        return first * self.config.bank_rows
