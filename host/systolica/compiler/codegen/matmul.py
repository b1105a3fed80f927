"""Matrix kernels as instructions: for each output tile, some products and one requantization.

`tiling.py` explains the loops. Weights reach the array in one of three ways: a constant streams
from external memory, or is held in the buffer, and a stack is read from the buffer as it lies.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from systolica_hdl.isa import FLOAT_TERMS, Arithmetic, Channels, MatrixMultiply, ReadWeights

from ...ir import Tensor, VectorOp
from ..kernels.ir import MatrixKernel, View
from ..kernels.mappings import Pattern
from ..loops import MAX_COUNT, ceil_div, round_up, split, tiles
from ..memory.constants import channel_blocks
from .cost import estimate
from .emitter import Emitter, ProductTail
from .im2col import ColumnSlots
from .lookup import load_table
from .operands import OperandSlots, planes_of
from .staging import Slots
from .tile_search import choose_tiling
from .tiling import Staging, Tiling
from .vector import Operand, activate, activate_fields
from .weights import StoredWeights, packed_weights, plain_weights

Box = Sequence[range]
"""Indices along some axes. Pixels are (..., batch, y, x), and a K tile (y, x, input channel)."""
Fields = dict[str, Any]
"""Some of an instruction's operands, by name."""


class MatrixLowering:
    """Generates one `MatrixKernel`'s code. Making it chooses the tiling, and `run` emits."""

    def __init__(
        self, kernel: MatrixKernel, emitter: Emitter, follower_beats: int, known: Tiling | None
    ) -> None:
        self.tiling = tiling = known or choose_tiling(kernel, emitter, follower_beats)
        self.emitter, self.instructions = emitter, tiling.instructions
        self.work = work = tiling.work
        self.mapping, self.kernel, self.lanes = work.mapping, work.kernel, emitter.config.lanes
        self.slots = slots = Staging(*Slots.carve(emitter, tiling.staging))
        repacked = slots.repacked_image if work.repacks_image else None
        self.image: OperandSlots | ColumnSlots = OperandSlots(emitter, slots.loaded_image, repacked)
        if origin := self.mapping.origin:
            self.image = ColumnSlots(emitter, origin, slots.loaded_image, slots.repacked_image)
        self.weights = OperandSlots(emitter, slots.weights, None)
        if work.repacks_weights:
            self.weights = OperandSlots(emitter, slots.loaded_weights, slots.weights)
        self.image_planes = planes_of(kernel.image.tensor.dtype, kernel.input_zero)
        self.weight_planes = planes_of(kernel.weights.tensor.dtype, kernel.weight_zero)
        self.stored_weights: dict[tuple[range, ...], list[StoredWeights]] = {}
        self.width = tiling.tiles.groups * self.lanes

        # What the kernels after this one can overlap with it.
        cost = estimate(tiling)
        spare = cost.steady_state - cost.port
        if spare > 0:  # a load also needs the buffer's write port, which the vector unit uses
            spare *= 1 - cost.vector / cost.steady_state
        idle = max(emitter.idle_port_cycles + spare, 0)
        most = emitter.staging_bytes / emitter.config.port_rate
        emitter.idle_port_cycles = min(idle, most)
        last_channels = (work.channels - 1) // self.width * self.width
        vector_gap = (cost.steady_state - cost.vector) / tiling.output_tiles
        emitter.packs_weights = work.weight_share < 1
        self.tail = emitter.tail
        tile = math.prod(tiling.tiles.pixels), self.width
        emitter.tail = ProductTail(kernel.output.tensor, last_channels, vector_gap, tile)

    def run(self) -> None:
        """For each output tile, multiply its K tiles into the accumulators, and drain them."""
        if (table := self.kernel.requantization.table) is not None:
            load_table(self.emitter, table)
        tiling, (*shape, channels) = self.tiling, self.kernel.output.shape
        box = (*[1] * (len(shape) - 3), *tiling.tiles.pixels)
        one_image_box = tiling.tiles.k_tiles == self.kernel.groups == 1
        copies_ahead = self.work.repacks_image and one_image_box
        copies_ahead &= tiling.staging.repacked_image.slots > 1
        for in_pass in split(range(channels), self.width * tiling.tiles_per_pass):
            self.stored_weights.clear()
            output_tiles = split(in_pass, self.width)
            order = list(itertools.product(tiles(shape, box), output_tiles))
            for at, (pixels, outputs) in enumerate(order, 1):
                rows = math.prod(map(len, pixels)) * ceil_div(len(outputs), self.lanes)
                first = self.emitter.product_rows(rows)
                for index, k_tile in enumerate(self._k_tiles(outputs)):
                    self._multiply(pixels, outputs, k_tile, first, accumulate=index > 0)
                if self.work.repacks_weights and at < len(order):
                    # The vector unit repacks the next tile's weights while it waits for these sums.
                    ahead, columns = order[at]
                    self._stacked_weights(ahead[:-2], columns, self._k_tiles(columns)[0], 0)
                if copies_ahead and outputs.start == in_pass.start:
                    # The vector unit copies the next box while the array works on all of this one.
                    for ahead, columns in order[
                        at - 1 + len(output_tiles) : at + len(output_tiles)
                    ]:
                        self._stage_image(ahead, self._k_tiles(columns)[0])
                self._drain(pixels, outputs, first, self._requantization(outputs, in_pass))
                self.tail = ProductTail()

    def _k_tiles(self, outputs: range) -> list[tuple[range, ...]]:
        """The parts of the sum for these output channels, in the order in which they run."""
        kernel, tail = self.kernel, self.tail
        whole = (*map(range, kernel.window.size), self.mapping.input_channels(outputs))
        rows, columns, channels = map(split, whole, self.tiling.tiles.k_tile)
        # The first tile starts on the channels that the layer before has finished already.
        if (
            tail.output is kernel.image.tensor
            and not (self.work.stages_image or self.mapping.depthwise)
            and not (self.tiling.holds_weights or kernel.shared_weights or kernel.stacked)
            and kernel.image.itemsize == 1
            and channels == [range(kernel.image.tensor.shape[-1])]
            and kernel.window.size == (1, 1)
            and tail.late_channel in channels[0][1:]
        ):
            channels = [channels[0][: tail.late_channel], channels[0][tail.late_channel :]]
        return list(itertools.product(rows, columns, channels))

    def _multiply(
        self, pixels: Box, outputs: range, k_tile: Box, accumulator: int, *, accumulate: bool
    ) -> None:
        """Emit one K tile's product: for 8-bit operands, a `read_weights` and a `matrix_multiply`.

        A 16-bit operand is two planes of bytes, and those two instructions are repeated for each
        pair of planes. With stacked weights they are also repeated for each matrix.
        """
        mapping, groups = self.mapping, ceil_div(len(outputs), self.lanes)
        pattern = mapping.pattern([len(r) for r in k_tile[:2]], len(k_tile[2]))
        depth = round_up(pattern.depth, self.emitter.config.array_size if mapping.transposed else 1)
        x, y = mapping.along, 1 - mapping.along
        matrices = len(pixels[-3]) if self.kernel.stacked else 1
        product = MatrixMultiply(
            depthwise=mapping.depthwise,
            paired=mapping.paired,
            multiline=mapping.segments is not None,
            counts=(len(pixels[x - 2]), len(pixels[y - 2]), len(pixels[-3]) // matrices),
            kernel=(pattern.positions[x], pattern.positions[y]),
            depth=depth,
            width=len(outputs),
            group_stride=self.lanes * self.work.operand_bytes * mapping.depthwise,
            y_start=-1,  # all padding, unless the window turns out to touch the image
            y_limit=1,
        )
        runs, rows = groups * math.prod(pattern.positions), groups * math.prod(product.counts)
        for i, image in enumerate(self.image_planes):
            walk = self._image_fields(product, pixels, k_tile, pattern, i) | image
            address = walk.pop("address", 0)
            per_image = walk["strides"][2] if matrices > 1 else 0
            for j, weights in enumerate(self.weight_planes):
                if self.kernel.stacked:
                    sources = self._stacked_weights(pixels[:-2], outputs, k_tile, j)
                else:
                    part = (outputs, k_tile, j, depth)
                    sources = [self._shared_weights(*part) or self._own_weights(*part)]
                walk |= {"accumulate": accumulate or i + j > 0, "byte_shift": i + j}
                for k, source in enumerate(sources):
                    at = {"address": address + k * per_image, "accumulator": accumulator + k * rows}
                    read = ReadWeights(depth=depth, runs=runs, paired=mapping.paired)
                    self.emitter.emit(replace(read, **weights | source))
                    self.emitter.emit(replace(product, **walk, **at))

    def _seen(self, pixels: Box, k_tile: Box) -> tuple[list[int], list[range]]:
        """Along the image's height and width: where the first tap of a product lies, which may be
        in the padding, and the part of the image that its taps cover."""
        window, image = self.kernel.window, self.kernel.image
        firsts, seen = [], []
        for axis in (0, 1):
            first, last = (
                pixels[axis - 2][end] * window.stride[axis]
                + k_tile[axis][end] * window.dilation[axis]
                - window.before[axis]
                for end in (0, -1)
            )
            firsts.append(first)
            seen.append(range(max(first, 0), min(last + 1, image.shape[axis - 3])))
        return firsts, seen

    def _stage_image(self, pixels: Box, k_tile: Box) -> None:
        if all(seen := self._seen(pixels, k_tile)[1]):
            self.image.load(self.kernel.image.box([*pixels[:-2], *seen, k_tile[2]]), 0)

    def _image_fields(
        self, product: MatrixMultiply, pixels: Box, k_tile: Box, pattern: Pattern, plane: int
    ) -> Fields:
        """Stage the part of the image that `product` sees, and give the fields that walk it."""
        window, image = self.kernel.window, self.kernel.image
        firsts, seen = self._seen(pixels, k_tile)
        if not all(seen):
            return {}
        address, (*_, per_image, down, across, _) = self.image.load(
            image.box([*pixels[:-2], *seen, k_tile[2]]), plane
        )
        # An axis of one element may have no stride. Then what follows the K tile is padding.
        across = across or len(k_tile[2]) * self.work.operand_bytes
        pitches = (down or across * len(seen[1]), across)
        axes = x, y = self.mapping.along, 1 - self.mapping.along
        fill = [pattern.taps[a] - 1 for a in axes]
        if product.multiline:  # it need not stream the padding to the right, or above
            inside = ceil_div(seen[x].stop - firsts[x], window.stride[x])
            above = ceil_div(1 - firsts[y] - pattern.positions[y], window.stride[y])
            above = min(max(above, 0), fill[1])
            fill = [min(max(inside - product.counts[0], 0), fill[0]), fill[1] - above]
            firsts[y] += above * window.stride[y]
        # An unused stride may overflow.
        moves = [count + extra > 1 for count, extra in zip(product.counts, fill, strict=False)]
        strides = [window.stride[a] * pitches[a] * m for a, m in zip(axes, moves, strict=True)]
        return {
            "address": address,
            "fill": fill if product.multiline else (),
            "x_start": (firsts[x] - seen[x].start) * pitches[x],
            "y_start": (firsts[y] - seen[y].start) * pitches[y],
            "x_limit": len(seen[x]) * pitches[x],
            "y_limit": len(seen[y]) * pitches[y],
            "strides": (*strides, per_image * (len(pixels[-3]) > 1)),
            "kernel_strides": tuple(
                pattern.steps[a] * pitches[a] * (n > 1)
                for a, n in zip(axes, product.kernel, strict=True)
            ),
        }

    def _stacked_weights(self, stack: Box, outputs: range, k_tile: Box, plane: int) -> list[Fields]:
        """Stage a tile of some matrices of a stack, and say where each lies."""
        view = self.mapping.matrices(self.kernel.weights.box([*stack, outputs, *k_tile]))
        address, (per_matrix, per_row, _) = self.weights.load(view, plane)
        per_row *= view.shape[1] > 1  # an unused stride may overflow
        fields: Fields = {"strides": (per_row, self.lanes * self.work.operand_bytes)}
        if self.mapping.transposed:
            strides = (per_row, per_row * self.lanes * (len(outputs) > self.lanes))
            fields = {"strides": strides, "transposed": True, "width": len(outputs)}
        starts = (address + k * per_matrix for k in range(view.shape[0]))
        return [{"from_buffer": True, "address": start, **fields} for start in starts]

    def _shared_weights(self, outputs: range, k_tile: Box, plane: int, depth: int) -> Fields:
        """Where a K tile lies in the layout that several kernels share, or nothing if there is no
        such layout or a `read_weights` cannot walk it."""
        shared, (_, height, width, channels) = self.kernel.shared_weights, self.kernel.weights.shape
        if not shared or (len(k_tile[0]), len(k_tile[1])) != (height, width):
            return {}
        (_, rows, pitch), terms = shared.shape, self.mapping.terms_per_row
        row = plane * rows + outputs.start // self.lanes * height * width * channels // terms
        place = self.emitter.place(shared)
        at = place.address + (row + k_tile[2].start // terms) * pitch
        if place.segment is None:
            strides = (pitch * (depth > 1), pitch * max(depth, channels // terms))
            return {"from_buffer": True, "address": at, "strides": strides}
        return {"offset": at} if len(k_tile[2]) == channels else {}

    def _own_weights(self, outputs: range, k_tile: Box, plane: int, depth: int) -> Fields:
        """Make a K tile's weights a constant of their own, and stage it if the tiling holds it."""
        key, held, size = (outputs, *k_tile), self.tiling.holds_weights, self.work.cell_bytes
        config = self.emitter.config
        pitch = self.lanes * size if held else config.weight_pitch(size)
        if key not in self.stored_weights:
            rows = self.mapping.weight_rows(outputs, k_tile[:2], k_tile[2], self.lanes)
            if self.work.weight_share < 1:
                zero, room = self.kernel.weight_zero, len(rows) if held else MAX_COUNT
                self.stored_weights[key] = packed_weights(rows, zero, pitch, config, room)
            else:
                self.stored_weights[key] = plain_weights(rows, pitch)
        view, fields = self.stored_weights[key][plane]
        if not held:
            return fields | {"offset": self.emitter.constant_offset(view.tensor.content)}
        address = self.weights.load(view, 0).address
        return fields | {"from_buffer": True, "address": address, "strides": (pitch, pitch * depth)}

    @cached_property
    def _channel_blocks(self) -> View:
        return channel_blocks(self.kernel, self.emitter.config)

    def _requantization(self, outputs: range, in_pass: range) -> Fields:
        """The fields of the `activate` for some outputs. It stages the pass's channel blocks."""
        how, lanes, terms = self.kernel.requantization, self.lanes, self.work.block.channels
        fields: Fields = {"rounding": how.rounding, "offset": how.offset}
        fields |= {"low": how.low, "high": how.high, "function": how.function}
        if how.arithmetic:
            fields = FLOAT_TERMS | fields | {"multiplier": how.multiplier}
            fields["arithmetic"] = Arithmetic.FLOAT
        elif terms != Channels.ALL:
            fields |= {"multiplier": int(np.max(how.multiplier)), "shift": int(np.max(how.shift))}
        if terms != Channels.NONE:
            groups = range(in_pass.start // lanes, ceil_div(in_pass.stop, lanes))
            size = self.work.block_bytes
            staged = self.slots.channel_blocks.load(self._channel_blocks.box([groups, range(size)]))
            address = staged.address + (outputs.start - in_pass.start) // lanes * size
            fields |= {"channels": terms, "channel_address": address}
            fields["short_biases"] = self.work.block.short_biases
        return fields

    def _drain(self, pixels: Box, outputs: range, accumulator: int, fields: Fields) -> None:
        """Take an output tile from the accumulators through the epilogue to the output."""
        kernel, along, lanes = self.kernel, self.mapping.along, self.lanes

        def tile_of(whole: View) -> View:
            return whole.box([*pixels, outputs]).transposed((-4, -2 - along, along - 3, -1))

        view = tile_of(kernel.output)
        shape, width = view.shape[:3], len(outputs)
        source, second = Operand.rows(accumulator, shape), None
        if kernel.stacked:  # all groups of one matrix come before the next matrix
            vectors, (rows, *within) = Operand.rows(accumulator, shape[1:]).vectors, source.strides
            source = Operand(vectors, (rows * ceil_div(width, lanes), *within))
        if epilogue := kernel.epilogue:
            config, sums = self.emitter.config, source
            registers = (sums, Operand.rows(config.accumulator_rows - config.bank_rows, shape))

            def find(value: Tensor | VectorOp) -> Operand:
                if isinstance(value, VectorOp) or value is epilogue.sums:
                    return registers[epilogue.registers[value]]
                other = tile_of(kernel.epilogue_views[value])
                return Operand.staged(other.tensor, self.slots.epilogue.load(other), 3, lanes)

            # Each iteration runs what came before an op into its register, and prepares the op.
            target = sums
            for op in epilogue.ops:
                activate(self.emitter, shape, source, target, second, width=width, **fields)
                target = registers[epilogue.registers.get(op, 0)]
                self.emitter.layer = epilogue.layer
                source, second, fields = activate_fields(op, find)
        with self.slots.output.store(view) as staged:
            result = Operand.staged(view.tensor, staged, 3, lanes)
            activate(self.emitter, shape, source, result, second, width=width, **fields)
        self.emitter.layer = kernel.layer
