"""Memory allocation by live ranges: in the unified buffer while there is room, else outside."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from systolica_hdl.config import Config
from systolica_hdl.isa import Segment

from ...ir import Tensor
from ..kernels.ir import GatherKernel, GroupedKernel, Kernel, size_bytes
from ..kernels.program import Cursor, KernelProgram, ScanLoop
from ..limits import PAGE_BYTES, require_segment, within_one_page
from ..loops import round_up
from .constants import reusable_constants

Key = TypeVar("Key")

RETRIED_PLACEMENTS = 1024
"""The most placements of a tensor that are spent on trying other orders. It bounds their time."""


@dataclass(frozen=True)
class Place:
    """The address of a tensor: in a segment of external memory or, with None, in the buffer.

    With a `cursor`, that is the address at the cache's first row, and the chip adds the rest.
    """

    segment: Segment | None
    address: int
    cursor: Cursor | None = None


@dataclass(frozen=True)
class Placement:
    """The place of every tensor that is not a constant, and the size of the segments.

    While kernel i runs, the buffer from `scratch_starts[i]` upward holds no tensor. It finds its
    `resident_constants[i]` at these addresses of the buffer, where their first reader loads them.
    """

    places: dict[Tensor, Place]
    sizes: dict[Segment, int]
    scratch_starts: list[int]
    resident_constants: list[dict[bytes, int]]


class Allocator:
    """A first-fit allocator for one memory, whose blocks each live for a range of kernels."""

    def __init__(self) -> None:
        self.blocks: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """The (start, stop) of each block that is live while a kernel runs."""
        self.begun: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """Those of them that are first live at that kernel."""

    def copy(self) -> "Allocator":
        other = Allocator()
        other.blocks.update((at, list(blocks)) for at, blocks in self.blocks.items())
        other.begun.update((at, list(blocks)) for at, blocks in self.begun.items())
        return other

    def first_fit(self, size: int, first: int, last: int) -> int:
        """The lowest address of `size` bytes that are free from kernel `first` to `last`."""
        later = (block for at in range(first + 1, last + 1) for block in self.begun[at])
        address = 0
        for start, stop in sorted({*self.blocks[first], *later}):
            if start >= address + size:
                break
            address = max(address, stop)
        return address

    def allocate(self, size: int, first: int, last: int, limit: float) -> int | None:
        """Take `size` bytes below `limit` from kernel `first` to `last`, or return None.

        Where room is plentiful they are also free one kernel before and after, because
        neighbouring kernels can overlap in time only if they share no bytes.
        """
        for margin, room in ((1, limit / 2), (0, limit)):
            address = self.first_fit(size, first - margin, last + margin)
            if address + size <= room:
                self.take(address, size, first, last)
                return address
        return None

    def take(self, address: int, size: int, first: int, last: int) -> None:
        self.begun[first].append(block := (address, address + size))
        for at in range(first, last + 1):
            self.blocks[at].append(block)

    def top(self, at: int) -> int:
        """The end of the highest block that is live at kernel `at`."""
        return max((stop for _, stop in self.blocks[at]), default=0)


def staging_reserve(config: Config, fraction: int = 4) -> int:
    """The buffer bytes that no tensor takes, so that every kernel has some scratch space."""
    wanted = max(config.buffer_bytes // fraction, 32 * config.lanes * config.operand_bytes, 512)
    return min(wanted, config.buffer_bytes)


def arena_limit(config: Config) -> int:
    """The bytes for an arena and the tensors beside it. Strips stage little but their constants."""
    return config.buffer_bytes - staging_reserve(config, 16)


def _live_ranges(
    uses: Iterable[Iterable[Key]], loops: Sequence[ScanLoop]
) -> dict[Key, tuple[int, int]]:
    """The first and the last kernel that needs each thing. What a loop takes from before it must
    last to its end, for the next iteration."""
    live: dict[Key, tuple[int, int]] = {}
    around = {at: loop.kernels for loop in loops for at in loop.kernels}
    for at, used in enumerate(uses):
        for key in used:
            first, loop = live.get(key, (at, at))[0], around.get(at)
            live[key] = first, loop[-1] if loop and first < loop.start else at
    return live


def _allocate_constants(
    program: KernelProgram, buffer: Allocator, limits: Sequence[int]
) -> list[dict[bytes, int]]:
    """Allocate the constants that several kernels read: the most read first, then by size."""
    config = program.config
    uses = [reusable_constants(kernel, config) for kernel in program.kernels]
    readers = Counter(data for used in uses for data in used)
    live = _live_ranges(uses, program.loops)
    addresses = {}
    for data in sorted(readers, key=lambda data: (-readers[data], len(data))):
        if readers[data] > 1:
            size = round_up(len(data), config.row_bytes)
            first, last = live[data]
            addresses[data] = buffer.allocate(size, first, last, min(limits[first : last + 1]))
    return [{data: at for data in used if (at := addresses.get(data)) is not None} for used in uses]


def _allocate_tensors(
    taken: Allocator, live: dict[Tensor, tuple[int, int]], rooms: dict[Tensor, int], config: Config
) -> tuple[Allocator, dict[Tensor, int]]:
    """The buffer with as many bytes of tensors as fit, each below its room, and their addresses.

    Those with little room, which live beside an arena, come first, and then the largest. That can
    leave gaps too small for a later one, so a few that spill are each tried ahead of all others.
    """

    def in_order(order: list[Tensor]) -> tuple[Allocator, dict[Tensor, int]]:
        buffer, addresses = taken.copy(), {}
        for x in order:
            size = round_up(size_bytes(x), config.port_bytes)
            if (address := buffer.allocate(size, *live[x], rooms[x])) is not None:
                addresses[x] = address
        return buffer, addresses

    most = max(rooms.values(), default=0)
    order = sorted(live, key=lambda x: (rooms[x] == most, -size_bytes(x)))
    buffer, addresses = in_order(order)
    spilled = [x for x in order if x not in addresses and size_bytes(x) <= rooms[x]]
    for x in sorted(spilled, key=size_bytes, reverse=True)[: RETRIED_PLACEMENTS // (len(live) + 1)]:
        promoted = [x, *(other for other in order if other is not x)]
        attempt = in_order(promoted)
        if sum(map(size_bytes, attempt[1])) > sum(map(size_bytes, addresses)):
            order, (buffer, addresses) = promoted, attempt
    return buffer, addresses


def allocate(program: KernelProgram) -> Placement:
    """Place each tensor at the lowest address that is free while it lives.

    Inputs, outputs and states are always in external memory, as are the tables of gathers.
    An arena lies above the tensors that live beside it.
    """
    kernels, config, holder = program.kernels, program.config, program.holder
    places: dict[Tensor, Place] = {}
    sizes = dict.fromkeys((Segment.INPUT, Segment.OUTPUT, Segment.WORK), 0)
    external = (program.inputs, program.outputs, [state.before for state in program.states])
    for segment, tensors in zip(sizes, external, strict=True):
        for tensor in tensors:
            start = round_up(sizes[segment], config.port_bytes)
            require_segment(segment, start + size_bytes(tensor), config)
            places[tensor] = Place(segment, within_one_page(start, size_bytes(tensor)))
            sizes[segment] = places[tensor].address + size_bytes(tensor)
    places |= {state.after: places[state.before] for state in program.states}
    places |= {x: replace(places[at.cache], cursor=at) for x, at in program.cursors.items()}
    state_bytes = round_up(sizes[Segment.WORK], config.port_bytes)

    def holders(kernel: Kernel) -> list[Tensor]:
        roots = (holder(view.tensor) for view in (*kernel.inputs, kernel.output))
        return [tensor for tensor in roots if tensor.data is None and tensor not in places]

    tables = {holder(kernel.table.tensor) for kernel in kernels if isinstance(kernel, GatherKernel)}
    buffer, work = Allocator(), Allocator()
    for page in range(round_up(state_bytes + 1, PAGE_BYTES), config.memory_bytes, PAGE_BYTES):
        work.take(page - state_bytes, 0, -1, len(kernels))  # so that no tensor lies across it
    live = _live_ranges(map(holders, kernels), program.loops)
    # Grouped products stream their weights past resident operands, and need little scratch space.
    streams = any(isinstance(kernel, GroupedKernel) for kernel in kernels)
    limit = config.buffer_bytes - staging_reserve(config, 8 if streams else 4)
    limits = [limit] * len(kernels)
    # Constants leave a little to the small tensors of a time step, whose spills would stall it.
    constant_limits = [limit - config.buffer_bytes // 32] * len(kernels)
    arenas = {arena: live.pop(arena) for arena in program.arenas}
    for arena, (first, last) in arenas.items():
        below = min(arena_limit(config) - size_bytes(arena), limit)
        limits[first : last + 1] = constant_limits[first : last + 1] = [below] * (last + 1 - first)
    constants = _allocate_constants(program, buffer, constant_limits)
    rooms = {x: 0 if x in tables else min(limits[a : b + 1]) for x, (a, b) in live.items()}
    buffer, addresses = _allocate_tensors(buffer, live, rooms, config)
    for tensor in sorted(live, key=size_bytes, reverse=True):
        size = round_up(size_bytes(tensor), config.port_bytes)
        if tensor in addresses:
            places[tensor] = Place(None, addresses[tensor])
        elif (address := work.allocate(size, *live[tensor], math.inf)) is not None:
            places[tensor] = Place(Segment.WORK, state_bytes + address)
            sizes[Segment.WORK] = max(sizes[Segment.WORK], state_bytes + address + size)
    for arena, (first, last) in arenas.items():
        address = round_up(max(map(buffer.top, range(first, last + 1))), config.row_bytes)
        buffer.take(address, size_bytes(arena), first, last)
        places[arena] = Place(None, address)
    for tensor, (root, offset) in program.aliases.items():
        places[tensor] = replace(places[root], address=places[root].address + offset)
    for segment, size in sizes.items():
        require_segment(segment, size, config)
    scratch_starts = [buffer.top(at) for at in range(len(kernels))]
    return Placement(places, sizes, scratch_starts, constants)


def print_placement(placement: Placement) -> str:
    return "\n".join(
        f"{tensor.name}: {size_bytes(tensor)} bytes at {place.address} of "
        f"{'buffer' if place.segment is None else place.segment.name.lower()}"
        for tensor, place in placement.places.items()
    )
