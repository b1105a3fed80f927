"""Lowering of reduce-scatter and all-gather along a line or a ring of chips.

Data moves in both directions at once, one hop in each step. Shards are cut into chunks, which are
added or forwarded as they arrive. Every chip walks the same steps, and in each receives only what
was sent in the step before. So the slice cannot deadlock while a link buffers one step's chunks.
"""

from collections.abc import Iterator
from typing import Any

from systolica_hdl.isa import Activate, Element, Link, Receive, Send, Term, Vectors

from ...ir import is_float
from ..kernels.ir import CollectiveKernel, View
from ..loops import ceil_div
from ..memory.allocation import staging_reserve
from .emitter import Emitter, ProductTail, element
from .staging import Slots

CHUNKS_IN_FLIGHT = 4
"""The chunks that a chip sends on a link in one step, so that its latency is hidden."""
_DIRECTIONS = (1, -1)
_SLOTS = CHUNKS_IN_FLIGHT + 1
"""In each of three rings: for chunks of the source, those that arrive, and those of the output."""


class CollectiveLowering:
    """One chip's scratch space and instructions for a collective."""

    def __init__(self, kernel: CollectiveKernel, emitter: Emitter) -> None:
        self.kernel, self.emitter, self.line = kernel, emitter, kernel.line
        config, size = emitter.config, kernel.output.itemsize
        link_capacity = 2 * config.link_words * config.link_bytes
        chunk_bytes = min(
            link_capacity // CHUNKS_IN_FLIGHT, staging_reserve(config) // (3 * _SLOTS)
        )
        self.chunk_elements = 1 << (chunk_bytes // size).bit_length() - 1  # a power of 2
        wanted = [(self.chunk_elements * size, _SLOTS)] * 3
        self.sources, self.arrivals, self.outputs = Slots.carve(emitter, wanted)
        self.hops = max(map(self.line.reach, _DIRECTIONS))
        # A chunk that passes through is received, sent on, and perhaps added.
        chunks = sum(ceil_div(size, self.chunk_elements) for size in kernel.sizes)
        self.instructions = chunks * (2 + kernel.reduces)
        emitter.tail = ProductTail()

    def run(self) -> None:
        if self.kernel.reduces:
            self.reduce_scatter()
        else:
            self.all_gather()

    def steps(self) -> Iterator[tuple[int, int]]:
        """Each (chunk, step) in the order in which all chips take them.

        Chunks travel in groups. A group's last step only receives and the next group's first only
        sends, so the two are interleaved, and the links never fall idle.
        """
        groups = ceil_div(max(self.kernel.sizes), self.chunk_elements * CHUNKS_IN_FLIGHT)
        for time in range(groups * self.hops + 1):
            group, step = divmod(time, self.hops)
            for chunk in range(group * CHUNKS_IN_FLIGHT, (group + 1) * CHUNKS_IN_FLIGHT):
                if group and not step:
                    yield chunk - CHUNKS_IN_FLIGHT, self.hops
                yield chunk, step

    def part(self, whole: View, shard: int | None, chunk: int) -> View | None:
        """One chunk of a shard, if it exists. `whole` holds all the shards, or only this one."""
        if shard is None:
            return None
        sizes = self.kernel.sizes
        first = sum(sizes[:shard]) if whole.shape[0] == sum(sizes) else 0
        length = self.chunk_elements
        elements = range(first, first + sizes[shard])[chunk * length : (chunk + 1) * length]
        return whole.box([elements]) if elements else None

    def send(self, direction: int, address: int, part: View) -> None:
        link = Link.along(self.line.axis, direction)
        self.emitter.emit(Send(link=link, address=address, size=part.shape[0] * part.itemsize))

    def receive(self, direction: int, address: int, part: View) -> None:
        link = Link.along(self.line.axis, -direction)
        self.emitter.emit(Receive(link=link, address=address, size=part.shape[0] * part.itemsize))

    def activate(self, kind: Element, width: int, **addresses: int) -> None:
        """Copy `source` to `result`, adding `second` if there is one."""
        stride = self.emitter.config.lanes * kind.bytes
        operands: dict[str, Any] = {
            name: Vectors(address=address, element=kind, group_stride=stride)
            for name, address in addresses.items()
        }
        term = Term.BIAS if "second" in addresses else Term.NONE
        adds_floats = term and is_float(self.kernel.output.tensor.dtype)
        make = Activate.of_floats if adds_floats else Activate
        self.emitter.emit(make(width=width, term=term, **operands))

    def add_arrival(self, direction: int, own: int, part: View, into: int | None = None) -> int:
        """Receive partial sums, add those at the address `own`, and return where the total is."""
        arrival = self.arrivals.next_slot()
        into = arrival if into is None else into
        self.receive(direction, arrival, part)
        self.activate(element(part.tensor), part.shape[0], source=arrival, second=own, result=into)
        return into

    def reduce_scatter(self) -> None:
        """A shard's partial sums start at the chips furthest from its owner, on both sides."""
        source, output, line = self.kernel.source, self.kernel.output, self.line
        for chunk, step in self.steps():
            distance = self.hops - step
            incoming = [
                d for d in _DIRECTIONS if line.at(-d) is not None and distance < line.reach(d)
            ]
            for direction in _DIRECTIONS if distance else ():
                owner = line.at(direction * distance) if distance <= line.reach(direction) else None
                if part := self.part(source, owner, chunk):
                    total = self.sources.load(part).address
                    if direction in incoming:
                        total = self.add_arrival(direction, total, part)
                    self.send(direction, total, part)
            own, result = (self.part(view, line.position, chunk) for view in (source, output))
            if not distance and own and result:
                total = self.sources.load(own).address
                with self.outputs.store(result) as (address, _):
                    for direction in incoming:
                        total = self.add_arrival(direction, total, own, address)

    def all_gather(self) -> None:
        """Each chip sends its shard both ways, and stores and forwards what it receives."""
        source, output, line = self.kernel.source, self.kernel.output, self.line
        for chunk, step in self.steps():
            outgoing = [d for d in _DIRECTIONS if line.at(d) is not None and step < line.reach(d)]
            own, result = (self.part(view, line.position, chunk) for view in (source, output))
            if not step and own and result:
                loaded = self.sources.load(own).address
                for direction in outgoing:
                    self.send(direction, loaded, own)
                with self.outputs.store(result) as (address, _):
                    size = own.shape[0] * own.itemsize
                    self.activate(Element.UINT8, size, source=loaded, result=address)
            for direction in _DIRECTIONS if step else ():
                origin = line.at(-direction * step) if step <= line.reach(direction) else None
                if part := self.part(output, origin, chunk):
                    with self.outputs.store(part) as (address, _):
                        self.receive(direction, address, part)
                        if direction in outgoing:
                            self.send(direction, address, part)
