"""A program for each chip of a slice, which the host sees as one program on one device."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa import Segment
from systolica_hdl.topology import Topology
from systolica_sim.device import Device, Image, Measurement, Progress
from systolica_sim.slices import SliceDevice

from .program import Binding, Program

Chip = TypeVar("Chip", bound=Program)

_GROUPS = {
    Segment.INPUT: ("inputs",),
    Segment.OUTPUT: ("outputs", "taps"),
    Segment.WORK: ("states",),
}
"""The fields of `Program` that list the tensors in each segment."""


def _box(part: Binding, starts: tuple[int, int]) -> tuple[slice, ...]:
    """The index of `part` in the whole tensor, given its starts on the first and last axes."""
    corner = [0] * len(part.shape)
    for axis, start in zip((0, -1), starts, strict=True):
        if start:
            corner[axis] += start
    return tuple(slice(at, at + size) for at, size in zip(corner, part.shape, strict=True))


def retargeted(chips: Sequence[Chip], whole: Program) -> tuple[Chip, ...]:
    """The chips' programs, for the target of the slice's."""
    return tuple(
        replace(each, config=whole.config, spare_extensions=whole.spare_extensions)
        for each in chips
    )


@dataclass(frozen=True, kw_only=True)
class SliceProgram(Program):
    """The programs of a slice's chips, presented as one program on whole tensors.

    `boxes[group, name][chip]` indexes a chip's shard of a tensor, where `group` is `inputs`,
    `outputs`, `taps` or `states`. The code and the layers are chip 0's, except that the layers'
    `macs` count the whole model.
    """

    topology: Topology
    chips: tuple[Program, ...]
    boxes: Mapping[tuple[str, str], Sequence[tuple[slice, ...]]]
    summary: str = ""

    @classmethod
    def of(
        cls,
        chips: Sequence[Program],
        topology: Topology,
        starts: Sequence[Mapping[str, Sequence[tuple[int, int]]]],
        **rest: Any,
    ) -> "SliceProgram":
        """`starts[chip][group][i]` is where that chip's part of the i-th tensor among `inputs`,
        `outputs`, `taps` or `states` begins in the whole, on the first axis and on the last."""
        fields: dict[str, Any] = {}
        sizes, boxes = dict.fromkeys(_GROUPS, 0), {}
        for segment, names in _GROUPS.items():
            for group in names:
                fields[group] = ()
                for k, first in enumerate(getattr(chips[0], group)):
                    boxes[group, first.name] = parts = [
                        _box(getattr(chip, group)[k], own[group][k] if group in own else (0, 0))
                        for chip, own in zip(chips, starts, strict=True)
                    ]
                    shape = tuple(max(s.stop for s in axis) for axis in zip(*parts, strict=True))
                    fields[group] += (whole := replace(first, shape=shape, offset=sizes[segment]),)
                    sizes[segment] = whole.end
        lengths: dict[str, Any] = {f"{s.name.lower()}_bytes": size for s, size in sizes.items()}
        fields["image"] = replace(chips[0].image, **lengths)
        fields |= {"topology": topology, "chips": tuple(chips), "boxes": boxes}
        return cls(**vars(chips[0]) | fields | rest)

    @property
    def chip_count(self) -> int:
        return len(self.chips)

    def used_extensions(self) -> frozenset[str]:
        return frozenset().union(*(chip.used_extensions() for chip in self.chips))

    def for_target(self, chip: Config) -> Self:
        whole = super().for_target(chip)
        return replace(whole, chips=retargeted(self.chips, whole))

    @property
    def starts(self) -> list[dict[str, list[tuple[int, int]]]]:
        """What `of` takes, to make this program again."""
        starts: list[dict[str, list[tuple[int, int]]]] = [defaultdict(list) for _ in self.chips]
        for (group, _), boxes in self.boxes.items():
            for own, box in zip(starts, boxes, strict=True):
                first, *rest = [axis.start for axis in box] or [0]
                own[group].append((first, rest[-1] if rest else 0))
        return starts

    def parts(self, segment: Segment) -> Iterator[tuple[Binding, int, Binding, tuple[slice, ...]]]:
        """Each whole tensor in a segment, with each chip, its binding there, and its box."""
        for group in _GROUPS[segment]:
            for k, whole in enumerate(getattr(self, group)):
                for chip, box in enumerate(self.boxes[group, whole.name]):
                    yield whole, chip, getattr(self.chips[chip], group)[k], box


def slice_measurement(measurements: Sequence[Measurement | None]) -> Measurement | None:
    """Chip 0's measurement, with idle cycles added until the last chip is done."""
    if not (first := measurements[0]):
        return None
    own = first.counters
    idle = max(each.counters.cycles for each in measurements if each) - own.cycles
    counters = replace(own, cycles=own.cycles + idle, other_cycles=own.other_cycles + idle)
    return replace(first, counters=counters)


class JoinedChips(Device):
    """A slice as one device, whose segments hold whole tensors. It only copies their parts."""

    def __init__(self, program: SliceProgram, slice: SliceDevice) -> None:
        super().__init__(program.target)
        self.name, self._program, self.slice = slice.name, program, slice
        self.measurements: tuple[Measurement, ...] = ()
        """Each chip's, in the last run."""

    def load(self, image: Image) -> None:
        for chip, program in zip(self.slice.chips, self._program.chips, strict=True):
            chip.load(program.image)

    def write(self, segment: Segment, data: bytes, offset: int = 0) -> None:
        for whole, chip, part, box in self._program.parts(segment):
            if offset <= whole.offset and whole.end <= offset + len(data):
                values = replace(whole, offset=whole.offset - offset).read(data)[box]
                self.slice.chips[chip].write(segment, np.asarray(values).tobytes(), part.offset)

    def read(self, segment: Segment) -> bytes:
        data = bytearray(self._program.image.size(segment))
        held = [chip.read(segment) for chip in self.slice.chips]
        for whole, chip, part, box in self._program.parts(segment):
            whole.read(data)[box] = part.read(held[chip])
        return bytes(data)

    def run(self, progress: Progress | None = None) -> Measurement | None:
        self.measurements = tuple(filter(None, found := self.slice.run(progress)))
        return slice_measurement(found)

    def close(self) -> None:
        self.slice.close()
