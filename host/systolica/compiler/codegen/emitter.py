"""What lowerings write into: a sequential program, its constants, and the on-chip scratch space.

Lowerings reuse scratch space as if instructions ran one after the other. Later passes find what
depends on what, so reuse can cost overlap but never correctness.
"""

from dataclasses import dataclass

from systolica_hdl.config import ACCUMULATOR_BANKS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Element, EngineInstruction, Instruction, Segment

from ...ir import Tensor
from ..limits import require_instructions, require_segment
from ..loops import ceil_div
from ..machine.accesses import Access
from ..machine.ir import Task
from ..memory.allocation import Place, Placement


@dataclass(frozen=True)
class ProductTail:
    """How a convolution leaves the chip, so that the next kernel can be cut to overlap it.

    `output` is complete last from `late_channel` on, and between two of its requantizations the
    vector unit is idle for `vector_gap` cycles.
    """

    output: Tensor | None = None
    late_channel: int = 0
    vector_gap: float = 0


def element(tensor: Tensor) -> Element:
    try:
        return Element[tensor.dtype.name.upper()]
    except KeyError:
        types = ", ".join(each.name.lower() for each in Element)
        raise SystolicaError(f"{tensor.name} is {tensor.dtype}; the chip has {types}") from None


class Emitter:
    def __init__(self, config: Config, placement: Placement) -> None:
        self.config = config
        self.tasks: list[Task] = []
        self.constants = bytearray()
        self.table: bytes | None = None
        """What the lookup table holds."""
        self.idle_port_cycles = 0.0
        """An estimate of how long the memory port has lately had nothing to do."""
        self.tail = ProductTail()
        """That of the kernel that was tiled last."""
        self.layer = ""
        self._places = placement.places
        self._offsets: dict[bytes, int] = {}
        self._kept: dict[bytes, int] = {}
        self._floor, self._arena, self._bank = 0, config.buffer_bytes, 0

    def begin(self, layer: str, floor: int, kept: dict[bytes, int]) -> None:
        """Start a kernel, which may stage in the buffer from `floor` upward, and which finds the
        constants `kept` in the buffer."""
        self.layer, self._floor, self._kept = layer, floor, kept

    def emit(
        self,
        instruction: EngineInstruction,
        prelude: tuple[Instruction, ...] = (),
        reads: tuple[Access, ...] = (),
    ) -> None:
        self.tasks.append(Task(instruction, self.layer, prelude, reads))
        require_instructions(len(self.tasks), self.layer)

    def is_resident(self, tensor: Tensor) -> bool:
        if tensor.data is None:
            return self._places[tensor].segment is None
        return tensor.content in self._kept

    def place(self, tensor: Tensor) -> Place:
        if tensor.data is None:
            return self._places[tensor]
        if tensor.content in self._kept:
            return Place(None, self._kept[tensor.content])
        return Place(Segment.CONSTANTS, self.constant_offset(tensor.content))

    def constant_offset(self, data: bytes) -> int:
        """A constant joins its segment here, once however often it occurs."""
        if data not in self._offsets:
            self.constants += bytes(-len(self.constants) % self.config.alignment)
            require_segment(Segment.CONSTANTS, len(self.constants) + len(data))
            self._offsets[data] = len(self.constants)
            self.constants += data
        return self._offsets[data]

    @property
    def staging_bytes(self) -> int:
        return self.config.buffer_bytes - self._floor

    def arena(self, size: int) -> int:
        """The address of `size` bytes for staging, which replace the previous arena.

        Arenas go round the free space, so each takes the bytes that have been idle longest and
        its loads can run while earlier kernels still compute.
        """
        assert size <= self.staging_bytes
        if size and self._arena - size < self._floor:
            self._arena = self.config.buffer_bytes
        self._arena -= size
        return self._arena

    def product_rows(self, rows: int) -> int:
        """The first of `rows` accumulator rows, in banks that the last product did not use.

        Products of one bank leave the last bank to the vector unit's temporaries.
        """
        banks = ceil_div(rows, self.config.bank_rows)
        first = ceil_div(self._bank, banks) * banks
        if first + banks > ACCUMULATOR_BANKS - (banks == 1):
            first = 0
        self._bank = first + banks
        return first * self.config.bank_rows
