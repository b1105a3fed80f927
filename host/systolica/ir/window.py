"""How the kernel of a convolution or a pool slides over an image, borders included."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .errors import require
from .types import Shape

MAX_REACH = 1 << 16


class Span(NamedTuple):
    """Neighbouring outputs along one axis, whose windows the image's borders clip alike.

    Each has `taps` inside the image. The first output's first one is at input index `start`.
    """

    outputs: range
    start: int
    taps: int


@dataclass(frozen=True, kw_only=True)
class Window:
    """Each tuple has an entry for each spatial axis: by default, the height and the width.

    `before` and `after` are the padding. With `ceil_mode`, a last window may overhang it.
    """

    size: tuple[int, ...] = (1, 1)
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    before: tuple[int, ...] = (0, 0)
    after: tuple[int, ...] = (0, 0)
    ceil_mode: bool = False

    @property
    def rank(self) -> int:
        return len(self.size)

    def reach(self, axis: int) -> int:
        """The inputs from a window's first tap to its last."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def padded_same(self, image: Sequence[int], *, odd_before: bool = False) -> "Window":
        """With the padding that gives an output for every `stride` inputs."""
        self.require_in_range(len(image))
        totals = [
            max((size - 1) // stride * stride + self.reach(axis) - size, 0)
            for axis, (size, stride) in enumerate(zip(image, self.stride, strict=True))
        ]
        before = tuple((total + odd_before) // 2 for total in totals)
        after = tuple(total - first for total, first in zip(totals, before, strict=True))
        return replace(self, before=before, after=after)

    def padded_to(self, image: Sequence[int], outputs: Sequence[int]) -> "Window":
        """With just the padding after the image that so many outputs need, and no `ceil_mode`."""
        after = tuple(
            max((count - 1) * self.stride[axis] + self.reach(axis) - self.before[axis] - size, 0)
            for axis, (size, count) in enumerate(zip(image, outputs, strict=True))
        )
        return replace(self, after=after, ceil_mode=False)

    def of_axes(self, axes: Sequence[int]) -> "Window":
        """The window along some of its axes."""
        parts = self.size, self.stride, self.dilation, self.before, self.after
        size, stride, dilation, before, after = (tuple(part[k] for k in axes) for part in parts)
        return replace(
            self, size=size, stride=stride, dilation=dilation, before=before, after=after
        )

    def in_two_dimensions(self) -> "Window":
        """A window along one axis, as that of an image one pixel high."""
        require(self.rank <= 2, f"its window has {self.rank} axes, not one or two")
        size, stride, dilation = (
            (1, *part)[-2:] for part in (self.size, self.stride, self.dilation)
        )
        before, after = ((0, *part)[-2:] for part in (self.before, self.after))
        return replace(
            self, size=size, stride=stride, dilation=dilation, before=before, after=after
        )

    def require_in_range(self, rank: int) -> None:
        parts = self.size, self.stride, self.dilation, self.before, self.after
        require({*map(len, parts)} == {rank}, f"its window does not have {rank} axes")
        require(
            min(*self.size, *self.stride, *self.dilation) > 0 <= min(self.before + self.after)
            and max(*map(self.reach, range(rank)), *itertools.chain(*parts)) <= MAX_REACH,
            f"its window {self.size}, stride {self.stride}, dilation {self.dilation} or padding"
            " is out of range",
        )

    def output_shape(self, image: Sequence[int]) -> Shape:
        """The output's spatial sizes, given the input's."""
        self.require_in_range(len(image))
        counts = []
        for axis, (size, stride) in enumerate(zip(image, self.stride, strict=True)):
            room = self.before[axis] + size + self.after[axis] - self.reach(axis)
            count = room // stride + 1
            overhangs = room % stride and count * stride < self.before[axis] + size
            counts.append(count + 1 if self.ceil_mode and overhangs else count)
        require(min(counts) > 0, f"its window does not fit an image of {tuple(image)}")
        return tuple(counts)

    def spans(self, image: Sequence[int], axis: int) -> list[Span]:
        """The outputs along one axis, grouped by the taps that lie inside the image."""
        dilation = self.dilation[axis]
        starts = np.arange(self.output_shape(image)[axis]) * self.stride[axis] - self.before[axis]
        first = np.maximum(0, -(starts // dilation))
        taps = np.minimum(self.size[axis], -((starts - image[axis]) // dilation)) - first
        require(taps.min() > 0, "a window lies wholly outside the image")
        edges = [0, *(np.flatnonzero(np.diff(first) | np.diff(taps)) + 1).tolist(), len(starts)]
        return [
            Span(range(at, end), int(starts[at] + first[at] * dilation), int(taps[at]))
            for at, end in itertools.pairwise(edges)
        ]

    def taps(self, image: np.ndarray, padding: float) -> Iterator[tuple[Shape, np.ndarray]]:
        """For each tap, what every output finds. The image is (batch, *spatial, channels)."""
        counts = self.output_shape(image.shape[1:-1])
        for tap in itertools.product(*map(range, self.size)):
            seen = image
            for axis, count in enumerate(counts):
                first = tap[axis] * self.dilation[axis] - self.before[axis]
                index = first + self.stride[axis] * np.arange(count)
                seen = seen.take(index, axis + 1, mode="clip")
                outside = (index < 0) | (index >= image.shape[axis + 1])
                np.moveaxis(seen, axis + 1, 0)[outside] = padding
            yield tap, seen
