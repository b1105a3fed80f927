"""ReduceOp-scatter and all-gather along a line or a ring of chips.

Data moves both ways at once, a hop in each step, in pieces that are added or passed on as they
come. Every chip walks the same steps, and receives in each only what was sent in the one before.
So the slice cannot deadlock while a link holds the pieces of one step.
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

PIECES_IN_FLIGHT = 4
_WAYS = (1, -1)
_SLOTS = 5


class CollectiveLowering:
    def __init__(self, kernel: CollectiveKernel, emitter: Emitter) -> None:
        self.kernel, self.emitter, self.line = kernel, emitter, kernel.line
        config, size = emitter.config, kernel.output.itemsize
        held = 2 * config.link_words * config.link_bytes
        piece_bytes = min(held // PIECES_IN_FLIGHT, staging_reserve(config) // (3 * _SLOTS))
        self.piece = 1 << (piece_bytes // size).bit_length() - 1
        wanted = [(self.piece * size, _SLOTS)] * 3
        self.sources, self.passing, self.outputs = Slots.carve(emitter, wanted)
        self.hops = max(map(self.line.reach, _WAYS))
        # A piece that passes through is received, sent on, and perhaps added.
        pieces = sum(ceil_div(size, self.piece) for size in kernel.sizes)
        self.instructions = pieces * (2 + kernel.reduces)
        emitter.tail = ProductTail()

    def run(self) -> None:
        if self.kernel.reduces:
            self.reduce_scatter()
        else:
            self.all_gather()

    def iterations(self) -> Iterator[tuple[int, int]]:
        """Each step of each piece. A group's last step, which only receives, is also the first of
        the next group, which only sends: so the links never fall idle."""
        groups = ceil_div(max(self.kernel.sizes), self.piece * PIECES_IN_FLIGHT)
        for time in range(groups * self.hops + 1):
            group, step = divmod(time, self.hops)
            for piece in range(group * PIECES_IN_FLIGHT, (group + 1) * PIECES_IN_FLIGHT):
                if group and not step:
                    yield piece - PIECES_IN_FLIGHT, self.hops
                yield piece, step

    def part(self, whole: View, shard: int | None, piece: int) -> View | None:
        """A piece of a shard, in a tensor that holds them all or only that one."""
        if shard is None:
            return None
        sizes = self.kernel.sizes
        first = sum(sizes[:shard]) if whole.shape[0] == sum(sizes) else 0
        elements = range(first, first + sizes[shard])[piece * self.piece :][: self.piece]
        return whole.box([elements]) if elements else None

    def send(self, way: int, address: int, part: View) -> None:
        link = Link.along(self.line.axis, way)
        self.emitter.emit(Send(link=link, address=address, size=part.shape[0] * part.itemsize))

    def receive(self, way: int, address: int, part: View) -> None:
        link = Link.along(self.line.axis, -way)
        self.emitter.emit(Receive(link=link, address=address, size=part.shape[0] * part.itemsize))

    def activate(self, kind: Element, width: int, **addresses: int) -> None:
        """Copy `source` to `result`, adding `second` if there is one."""
        stride = self.emitter.config.lanes * kind.bytes
        operands: dict[str, Any] = {
            name: Vectors(address=address, element=kind, group_stride=stride)
            for name, address in addresses.items()
        }
        term = Term.BIAS if "second" in addresses else Term.NONE
        make = (
            Activate.of_floats if term and is_float(self.kernel.output.tensor.dtype) else Activate
        )
        self.emitter.emit(make(width=width, term=term, **operands))

    def add_arrival(self, way: int, own: int, part: View, into: int | None = None) -> int:
        arrival = self.passing.next_slot()
        into = arrival if into is None else into
        self.receive(way, arrival, part)
        self.activate(element(part.tensor), part.shape[0], source=arrival, second=own, result=into)
        return into

    def reduce_scatter(self) -> None:
        """A shard's partial sums start at the chips furthest from its owner, on both sides."""
        source, output, line = self.kernel.source, self.kernel.output, self.line
        for piece, step in self.iterations():
            distance = self.hops - step
            ways = [
                way for way in _WAYS if line.at(-way) is not None and distance < line.reach(way)
            ]
            for way in _WAYS if distance else ():
                owner = line.at(way * distance) if distance <= line.reach(way) else None
                if part := self.part(source, owner, piece):
                    total = self.sources.load(part).address
                    self.send(
                        way, self.add_arrival(way, total, part) if way in ways else total, part
                    )
            own, result = (self.part(view, line.position, piece) for view in (source, output))
            if not distance and own and result:
                total = self.sources.load(own).address
                with self.outputs.store(result) as (address, _):
                    for way in ways:
                        total = self.add_arrival(way, total, own, address)

    def all_gather(self) -> None:
        source, output, line = self.kernel.source, self.kernel.output, self.line
        for piece, step in self.iterations():
            ways = [way for way in _WAYS if line.at(way) is not None and step < line.reach(way)]
            own, result = (self.part(view, line.position, piece) for view in (source, output))
            if not step and own and result:
                held = self.sources.load(own).address
                for way in ways:
                    self.send(way, held, own)
                with self.outputs.store(result) as (address, _):
                    size = own.shape[0] * own.itemsize
                    self.activate(Element.UINT8, size, source=held, result=address)
            for way in _WAYS if step else ():
                origin = line.at(-way * step) if step <= line.reach(way) else None
                if part := self.part(output, origin, piece):
                    with self.outputs.store(part) as (address, _):
                        self.receive(way, address, part)
                        if way in ways:
                            self.send(way, address, part)
