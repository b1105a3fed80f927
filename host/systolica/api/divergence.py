"""Finding the first instruction after which a device and the golden model differ.

The host cannot read the on-chip memories directly, so both run probes. A probe is a prefix of the
program with its loops unrolled, between a prologue that clears the on-chip memories and an epilogue
that stores them. Bisection finds the instruction before which all memories agree and after which
they do not.

A chip of a slice is probed alone. It loads what it would receive, as the golden model has that.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from systolica_hdl.config import TABLE_ENTRIES
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    Activate,
    Branch,
    Element,
    Engine,
    EngineInstruction,
    Function,
    Halt,
    Instruction,
    Label,
    MatrixMultiply,
    Message,
    ReadHostMemory,
    ReadWeights,
    Receive,
    Segment,
    Space,
    Sync,
    UnknownBranch,
    Vectors,
    WriteHostMemory,
    decode,
    encode,
    follow,
)
from systolica_hdl.isa.footprint import capacity, footprint, unit_name
from systolica_sim import checker
from systolica_sim.device import Device, Image
from systolica_sim.golden import Golden
from systolica_sim.golden.slice import GoldenSlice
from systolica_sim.tiles import TileQueue

from ..assembly import format_instruction
from ..runtime.program import Program
from ..runtime.slice_program import JoinedChips, SliceProgram


class Divergence(SystolicaError):
    """A device and the golden model disagree. An attribute that is not known is None."""

    layer: str | None
    instruction: int | None
    place: str | None
    chip: int | None = None

    def __init__(
        self,
        message: str,
        *,
        layer: str | None = None,
        instruction: int | None = None,
        place: str | None = None,
    ) -> None:
        super().__init__(message)
        self.layer, self.instruction, self.place = layer, instruction, place


@dataclass(frozen=True)
class _Difference:
    place: str
    found: int
    expected: int


def locate_in_slice(
    program: SliceProgram, inputs: bytes, work: bytes, device: Device, symptom: str
) -> Divergence:
    """As `locate_divergence`, with one chip's `device` on which each of the slice's is tried."""
    golden = GoldenSlice(program.config, program.topology)
    joined = JoinedChips(program, golden)
    joined.load(program.image)
    joined.write(Segment.INPUT, inputs)
    joined.write(Segment.WORK, work)
    starts = [(chip.read(Segment.INPUT), chip.read(Segment.WORK)) for chip in golden.chips]
    for chip in golden.chips:
        chip.received = []
    joined.run()
    for number, (own, start, chip) in enumerate(
        zip(program.chips, starts, golden.chips, strict=True)
    ):
        named = f"{symptom}\n  on {program.topology.name_of(number)}"
        found = locate_divergence(own, *start, device, named, chip.received or ())
        if found.instruction is not None:
            found.chip = number
            return found
    return Divergence(
        f"{device.name} and the golden model differ: {symptom}\n  each chip agrees when it runs "
        "alone, so the cause is in the links, in timing, or in a read of what was not written"
    )


def locate_divergence(
    program: Program,
    inputs: bytes,
    work: bytes,
    device: Device,
    symptom: str,
    received: Sequence[bytes] = (),
) -> Divergence:
    """The error for a run that showed `symptom`. `inputs` and `work` are its initial segments, and
    `received` has the bytes of each of its `receive` instructions."""
    lines = [f"{device.name} and the golden model differ: {symptom}"]
    try:
        probe, golden = _Probe(program, received), Golden(program.config)
    except UnknownBranch as reason:
        return Divergence("\n  ".join([*lines, f"the place cannot be found: {reason}"]))

    @cache
    def difference(length: int) -> _Difference | None:
        image = probe.image(length)
        found, expected = (probe.memories(chip, image, inputs, work) for chip in (device, golden))
        for name, values in expected.items():
            if len(wrong := np.argwhere(found[name] != values)):
                unit, lane = wrong[0]
                place = f"{name} {unit}, lane {lane}" if values.shape[1] > 1 else f"{name} {unit}"
                return _Difference(place, int(found[name][unit, lane]), int(values[unit, lane]))
        return None

    problems = [] if received else checker.check(program.image, program.config)
    lines += [f"static check: {problem}" for problem in problems[:1]]
    total = len(probe.program)
    if not difference(total):
        lines.append(
            "they agree once the on-chip memories are cleared: the program reads what it has not "
            "written, or its result depends on timing"
        )
        return Divergence("\n  ".join(lines))
    if difference(0):
        lines.append("they differ even in clearing and storing the on-chip memories")
        return Divergence("\n  ".join(lines))

    index = bisect.bisect_left(range(total), True, lo=1, key=lambda n: bool(difference(n))) - 1
    first, located = difference(index + 1), probe.program[index]
    assert first
    index = [each.pc for each in decode(program.image.code, program.config)].index(located.pc)
    layers = dict(enumerate(layer.name for layer in program.layers))
    layer = layers.get(dict(enumerate(program.instruction_layers)).get(index, -1))
    where = f"layer {layer!r}, " if layer is not None else ""
    lines += [
        f"the first difference is in {where}instruction {index}, at word {located.pc}:",
        format_instruction(located.instruction),
        f"after it, {first.place} holds {first.found} and should hold {first.expected}",
    ]
    return Divergence("\n  ".join(lines), layer=layer, instruction=index, place=first.place)


class _Probe:
    """Builds the probes of one program, and reads what they store."""

    def __init__(self, program: Program, received: Sequence[bytes] = ()) -> None:
        self.config, self.original, self.received = program.target, program.image, received
        self.program = []
        self.used = dict.fromkeys(Space, 1) | {Space.TABLE: TABLE_ENTRIES}
        for located in follow(program.image.code, self.config):
            if isinstance(located.instruction, Halt | Label | Branch):
                continue
            self.program.append(located)
            reads, writes = footprint(located.instruction, self.config)
            for region in reads + writes:
                if isinstance(space := region.memory, Space):
                    stop = min(region.stop, capacity(space, self.config))
                    self.used[space] = max(self.used[space], stop)
        self.used[Space.BUFFER] += -self.used[Space.BUFFER] % 4
        self.unit_bytes = dict(zip(Space, (1, 4 * self.config.lanes, 4), strict=True))
        self.offsets, self.output_bytes = {}, self.original.output_bytes
        for space in Space:
            self.offsets[space] = self.output_bytes
            self.output_bytes += self.used[space] * self.unit_bytes[space]

    def image(self, length: int) -> Image:
        prefix = list(self._without_links(each.instruction for each in self.program[:length]))
        steps = [step for op in self._store() for step in (Sync(), op)]
        code = [*self._clear(), Sync(), *prefix, *self._drain(prefix), *steps, Halt()]
        return replace(
            self.original,
            code=encode(code, self.config),
            constants=self.original.constants
            + bytes(range(TABLE_ENTRIES))
            + b"".join(self.received),
            output_bytes=self.output_bytes,
        )

    def _without_links(self, ops: Iterable[Instruction]) -> Iterator[Instruction]:
        """A `sync` stands for each wait for a link. An added load only lengthens other waits."""
        offset = len(self.original.constants) + TABLE_ENTRIES
        for op in ops:
            if isinstance(op, Receive):
                yield from (Sync(), ReadHostMemory(offset=offset, address=op.address, size=op.size))
                offset += op.size
            if isinstance(op, Message):
                yield Sync()
            elif isinstance(op, EngineInstruction):
                yield replace(op, after=tuple(wait for wait in op.after if wait[0] < Engine.SEND))
            else:
                yield op

    def memories(
        self, device: Device, image: Image, inputs: bytes, work: bytes
    ) -> dict[str, np.ndarray]:
        """Every memory that a probe can change, by the name of its unit: (units, lanes)."""
        device.load(image)
        device.write(Segment.INPUT, inputs)
        if work:
            device.write(Segment.WORK, work)
        device.run()
        output = np.frombuffer(device.read(Segment.OUTPUT), np.uint8)
        memories = {}
        for space, offset in self.offsets.items():
            part = output[offset : offset + self.used[space] * self.unit_bytes[space]]
            values = part if space == Space.BUFFER else part.view("<i4")
            memories[unit_name(space)] = values.reshape(self.used[space], -1)
        return memories | {
            unit_name(Segment.OUTPUT): output[: self.original.output_bytes, None],
            unit_name(Segment.WORK): np.frombuffer(device.read(Segment.WORK), np.uint8)[:, None],
        }

    def _clear(self) -> Iterator[Instruction]:
        n = self.config.lanes
        words = Vectors(element=Element.INT32, group_stride=4 * n)
        rows = Vectors(space=Space.ACCUMULATORS)
        yield Activate(source=rows, result=words, width=self.used[Space.BUFFER] // 4, low=0, high=0)
        for space in (Space.ACCUMULATORS, Space.TABLE):
            result = Vectors(space=space, strides=(1,))
            yield Activate(result=result, width=n, counts=(self.used[space],))

    def _drain(self, prefix: list[Instruction]) -> Iterator[Instruction]:
        """Matrix multiplies that empty the weight FIFO, whose leftover tiles could block a sync.

        They read only padding, so they add 0 to accumulator row 0.
        """
        fifo = TileQueue[int](self.config)
        after: tuple[tuple[Engine, int], ...] = ()
        for op in prefix:
            if isinstance(op, ReadWeights):
                fifo.push(op, op.depth)
            elif isinstance(op, MatrixMultiply):
                fifo.pop(op)
            elif isinstance(op, Activate) and op.result.space == Space.ACCUMULATORS:
                after = ((Engine.VECTOR, 1),)
        idle = MatrixMultiply(accumulate=True, y_start=1, y_limit=1, after=after)
        for depth, rows in fifo.unconsumed():
            runs, rest = divmod(rows, depth)
            if rest:
                yield replace(idle, depth=rest)
            if runs:
                yield replace(idle, depth=depth, kernel=(runs,))

    def _store(self) -> Iterator[Instruction]:
        """Instructions that copy the memories to the output segment. Each needs a sync before it.

        The buffer goes first, since the other memories are copied through it.
        """

        def store(space: Space, first: int, units: int) -> Instruction:
            offset = self.offsets[space] + first * self.unit_bytes[space]
            size = units * self.unit_bytes[space]
            return WriteHostMemory(segment=Segment.OUTPUT, offset=offset, size=size)

        yield store(Space.BUFFER, 0, self.used[Space.BUFFER])
        n, row_bytes = self.config.lanes, self.unit_bytes[Space.ACCUMULATORS]
        words = Vectors(element=Element.INT32, strides=(row_bytes,), group_stride=row_bytes)
        total, step = self.used[Space.ACCUMULATORS], self.config.buffer_bytes // row_bytes
        for first in range(0, total, step):
            count = min(step, total - first)
            rows = Vectors(space=Space.ACCUMULATORS, address=first, strides=(1,))
            yield Activate(source=rows, result=words, width=n, counts=(count,))
            yield store(Space.ACCUMULATORS, first, count)
        half = TABLE_ENTRIES // 2  # the smallest buffer cannot hold the whole table and its indices
        indices = Vectors(address=4 * half, group_stride=n)
        for first in (0, half):
            offset = len(self.original.constants) + first
            yield ReadHostMemory(offset=offset, address=indices.address, size=half)
            yield Activate(source=indices, result=words, width=half, function=Function.LOOKUP)
            yield store(Space.TABLE, first, half)
