"""Convolutions as instructions: for each chunk, some products and one requantization."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from systolica_hdl.isa import FLOAT_TERMS, Arithmetic, Channels, MatrixMultiply, ReadWeights

from ...ir import Tensor, VectorOp, is_float
from ..kernels.ir import Convolution, View, constant, operand_bytes
from ..loops import ceil_div, split, tiles
from ..memory.constants import channel_blocks, channel_terms, weight_planes
from .emitter import Emitter, ProductTail
from .planes import ImageSlots, planes_of
from .staging import Slots
from .tiling import choose_tiling
from .vector import Operand, activate, activate_fields

Box = Sequence[range]


class ConvolutionLowering:
    def __init__(self, conv: Convolution, emitter: Emitter, follower_beats: int) -> None:
        self.tiling = tiling = choose_tiling(conv, emitter, follower_beats)
        self.emitter, self.instructions = emitter, tiling.instructions
        self.mapping, self.conv = tiling.mapping, tiling.mapping.conv
        self.lanes = emitter.config.lanes
        self.operand_bytes = operand_bytes(self.conv.weights.dtype)
        image, self.output, self.blocks, self.weights, planes, *others = Slots.carve(
            emitter, tiling.slots
        )
        self.image = ImageSlots(emitter, image, planes)
        self.others = dict(zip(self.conv.epilogue_views, others, strict=True))
        self.image_planes = planes_of(self.conv.image.tensor.dtype, self.conv.input_zero)
        self.weight_planes = planes_of(self.conv.weights.dtype, self.conv.weight_zero)
        self.terms = channel_terms(self.conv)
        self.staged_rows: dict[tuple[range, ...], list[View]] = {}
        self.streamed_rows: dict[tuple[range, ...], list[int]] = {}
        self.width = tiling.groups * self.lanes

        idle = max(emitter.idle_port_cycles + tiling.idle_port_cycles, 0)
        most = emitter.staging_bytes / emitter.config.memory_bytes_per_cycle
        emitter.idle_port_cycles = min(idle, most)
        last_chunk = (self.conv.output.shape[3] - 1) // self.width * self.width
        self.tail = emitter.tail
        emitter.tail = ProductTail(self.conv.output.tensor, last_chunk, tiling.vector_gap)

    @cached_property
    def all_blocks(self) -> View:
        return channel_blocks(self.conv, self.lanes)

    def run(self) -> None:
        tiling, shape = self.tiling, self.conv.output.shape
        for held in split(range(shape[3]), self.width * tiling.chunks_in_pass):
            self.staged_rows.clear()
            for pixels in tiles(shape[:3], tiling.pixels):
                for outputs in split(held, self.width):
                    rows = math.prod(map(len, pixels)) * ceil_div(len(outputs), self.lanes)
                    first = self.emitter.product_rows(rows)
                    for index, piece in enumerate(self._pieces(outputs)):
                        self._product(pixels, outputs, piece, first, accumulate=index > 0)
                    self._drain(pixels, outputs, held, first)
                    self.tail = ProductTail()

    def _pieces(self, outputs: range) -> list[tuple[range, ...]]:
        whole = (*map(range, self.conv.window.size), self.mapping.input_channels(outputs))
        rows, columns, channels = map(split, whole, self.tiling.piece)
        tail, image = self.tail, self.conv.image.tensor
        # The first chunk starts on the channels that the layer before has finished already.
        if (
            tail.output is image
            and self.emitter.is_resident(image)
            and not (self.mapping.depthwise or self.tiling.buffers_weights)
            and not (self.conv.shared_weights or self.conv.image.itemsize > 1)
            and channels == [range(image.shape[-1])]
            and self.conv.window.size == (1, 1)
            and tail.late_channel in channels[0][1:]
        ):
            channels = [channels[0][: tail.late_channel], channels[0][tail.late_channel :]]
        return list(itertools.product(rows, columns, channels))

    def _product(
        self, pixels: Box, outputs: range, piece: Box, accumulator: int, *, accumulate: bool
    ) -> None:
        mapping = self.mapping
        pattern = mapping.pattern([len(r) for r in piece[:2]], len(piece[2]))
        x, y = mapping.along, 1 - mapping.along
        product = MatrixMultiply(
            accumulator=accumulator,
            depthwise=mapping.depthwise,
            counts=(len(pixels[1 + x]), len(pixels[1 + y]), len(pixels[0])),
            kernel=(pattern.positions[x], pattern.positions[y]),
            depth=pattern.depth,
            width=len(outputs),
            group_stride=self.lanes * self.operand_bytes * mapping.depthwise,
            y_start=-1,  # all padding, unless the window iterations out to touch the image
            y_limit=1,
        )
        runs = ceil_div(len(outputs), self.lanes) * math.prod(pattern.positions)
        for i, image in enumerate(self.image_planes):
            aimed = self._aimed(product, pixels, piece, pattern.steps, i)
            for j, weights in enumerate(self.weight_planes):
                part = (outputs, piece, j, pattern.depth)
                where = self._shared_rows(*part) or self._own_rows(*part)
                read = ReadWeights(depth=pattern.depth, runs=runs, **weights._asdict(), **where)
                adds = accumulate or i + j > 0
                self.emitter.emit(read)
                self.emitter.emit(
                    replace(aimed, accumulate=adds, byte_shift=i + j, **image._asdict())
                )

    def _aimed(
        self, product: MatrixMultiply, pixels: Box, piece: Box, steps: Sequence[int], plane: int
    ) -> MatrixMultiply:
        """`product` with the addresses of the part of the image that it sees, which is staged."""
        window, image = self.conv.window, self.conv.image
        firsts, seen = [], []
        for axis in (0, 1):
            first, last = (
                pixels[1 + axis][end] * window.stride[axis]
                + piece[axis][end] * window.dilation[axis]
                - window.before[axis]
                for end in (0, -1)
            )
            firsts.append(first)
            seen.append(range(max(first, 0), min(last + 1, image.shape[1 + axis])))
        if not all(seen):
            return product
        address, (per_image, down, across, _) = self.image.load(
            image.box([pixels[0], *seen, piece[2]]), plane
        )
        # Packing gives an axis of one element no stride.
        across = across or len(piece[2]) * self.operand_bytes
        pitches = (down or across * len(seen[1]), across)
        axes = (self.mapping.along, 1 - self.mapping.along)
        taps = product.depth if self.mapping.filtered else 1
        moves = (product.counts[0] * taps > 1, product.counts[1] > 1)  # unused strides may overflow
        x_start, y_start = ((firsts[a] - seen[a].start) * pitches[a] for a in axes)
        x_limit, y_limit = (len(seen[a]) * pitches[a] for a in axes)
        strides = [window.stride[a] * pitches[a] * m for a, m in zip(axes, moves, strict=True)]
        return replace(
            product,
            address=address,
            x_start=x_start,
            y_start=y_start,
            x_limit=x_limit,
            y_limit=y_limit,
            strides=(*strides, per_image * (len(pixels[0]) > 1)),
            kernel_strides=tuple(
                steps[a] * pitches[a] * (n > 1) for a, n in zip(axes, product.kernel, strict=True)
            ),
        )

    def _shared_rows(self, outputs: range, piece: Box, plane: int, depth: int) -> dict[str, Any]:
        """Where a piece lies in the layout that convolutions share, or nothing if a
        `read_weights` cannot walk it there."""
        shared, (_, height, width, channels) = self.conv.shared_weights, self.conv.weights.shape
        if not shared or (len(piece[0]), len(piece[1])) != (height, width):
            return {}
        _, rows, pitch = shared.shape
        row = plane * rows + outputs.start // self.lanes * height * width * channels
        place = self.emitter.place(shared)
        at = place.address + (row + piece[2].start) * pitch
        if place.segment is None:
            strides = (pitch * (depth > 1), pitch * max(depth, channels))
            return {"from_buffer": True, "address": at, "strides": strides}
        return {"offset": at} if len(piece[2]) == channels else {}

    def _own_rows(self, outputs: range, piece: Box, plane: int, depth: int) -> dict[str, Any]:
        """Where a piece lies as a constant of its own, staged if the tiling says so."""
        key, buffered, size = (outputs, *piece), self.tiling.buffers_weights, self.operand_bytes
        pitch = self.lanes * size if buffered else self.emitter.config.weight_pitch(size)

        def planes() -> list[View]:
            rows = self.mapping.weight_rows(outputs, piece[:2], piece[2], self.lanes)
            return [constant("weights", each) for each in weight_planes(rows, pitch)]

        if not buffered:
            if key not in self.streamed_rows:
                contents = (view.tensor.content for view in planes())
                self.streamed_rows[key] = list(map(self.emitter.constant_offset, contents))
            return {"offset": self.streamed_rows[key][plane]}
        if key not in self.staged_rows:
            self.staged_rows[key] = planes()
        view = self.staged_rows[key][plane]
        strides = (pitch, pitch * depth)
        return {"from_buffer": True, "address": self.weights.load(view).address, "strides": strides}

    def _drain(self, pixels: Box, outputs: range, held: range, accumulator: int) -> None:
        how, lanes = self.conv.requantization, self.lanes
        formula: dict[str, Any] = {"rounding": how.rounding, "offset": how.offset}
        formula |= {"low": how.low, "high": how.high}
        if is_float(self.conv.weights.dtype):
            formula = FLOAT_TERMS | formula | {"multiplier": how.multiplier}
            formula["arithmetic"] = Arithmetic.FLOAT
        elif self.terms != Channels.ALL:
            formula |= {"multiplier": int(np.max(how.multiplier)), "shift": int(np.max(how.shift))}
        if self.terms != Channels.NONE:
            block = self.all_blocks.shape[1]
            groups = range(held.start // lanes, ceil_div(held.stop, lanes))
            address = self.blocks.load(self.all_blocks.box([groups, range(block)])).address
            address += (outputs.start - held.start) // lanes * block
            formula |= {"channels": self.terms, "channel_address": address}
        along, epilogue = self.mapping.along, self.conv.epilogue

        def chunk(whole: View) -> View:
            return whole.box([*pixels, outputs]).transposed((0, 2 - along, 1 + along, 3))

        view = chunk(self.conv.output)
        shape, width = view.shape[:3], len(outputs)
        source, second = Operand.rows(accumulator, shape), None
        if epilogue:
            config, sums = self.emitter.config, source
            rows = (sums, Operand.rows(config.accumulator_rows - config.bank_rows, shape))

            def find(value: Tensor | VectorOp) -> Operand:
                if isinstance(value, VectorOp) or value is epilogue.sums:
                    return rows[epilogue.registers[value]]
                other = chunk(self.conv.epilogue_views[value])
                return Operand.staged(other.tensor, self.others[value].load(other), 3, lanes)

            # Each iteration runs what came before an op into its register, and prepares the op.
            target = sums
            for op in epilogue.ops:
                activate(self.emitter, shape, source, target, second, width=width, **formula)
                target = rows[epilogue.registers.get(op, 0)]
                self.emitter.layer = epilogue.layer
                source, second, formula = activate_fields(op, find)
        with self.output.store(view) as staged:
            result = Operand.staged(view.tensor, staged, 3, lanes)
            activate(self.emitter, shape, source, result, second, width=width, **formula)
        self.emitter.layer = self.conv.layer
