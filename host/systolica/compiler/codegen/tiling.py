"""The cost model that cuts a convolution into chunks.

A chunk is a box of output pixels by some groups of N output channels: one set of accumulator
rows, filled by a product for each piece of the reduction and drained by one `activate`. Chunks
run in this order, outermost first: passes over the output channels, pixel boxes, groups.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from systolica_hdl.errors import SystolicaError

from .. import timing
from ..kernels.ir import Convolution, View, operand_bytes, plane_count
from ..kernels.mappings import Mapping, mappings
from ..loops import MAX_COUNT, ceil_div, round_up, tile_sizes
from ..memory.constants import channel_terms
from .emitter import Emitter

Triple = tuple[int, int, int]
CHUNK_CODE_WORDS = 12
BURST_BEATS = 16


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """`pixels` is (batch, height, width), and a `piece` of the reduction (height, width, channels).

    `slots` is a (size, count) for the image, the output, the channel blocks, the weights, a wide
    image's planes, and then each of the epilogue's tensors.
    """

    mapping: Mapping
    pixels: Triple
    groups: int
    chunks_in_pass: int
    piece: Triple
    slots: tuple[tuple[int, int], ...]
    instructions: int
    cycles: float
    idle_port_cycles: float
    vector_gap: float

    @property
    def buffers_weights(self) -> bool:
        return self.slots[3][0] > 0


class _Search:
    """The tilings of one mapping. `follower_beats` is the vector work for each output vector in
    the next kernel, which cannot hide behind the last pixel box."""

    def __init__(self, mapping: Mapping, emitter: Emitter, follower_beats: int) -> None:
        self.mapping, self.conv, self.emitter = mapping, mapping.conv, emitter
        self.config, self.lanes = emitter.config, emitter.config.lanes
        self.follower_beats = follower_beats
        self.groups = ceil_div(len(self.conv.weights), self.lanes)
        self.loads = not emitter.is_resident(self.conv.image.tensor)
        self.stores = not emitter.is_resident(self.conv.output.tensor)
        self.terms = channel_terms(self.conv)
        self.block_bytes = self.terms.block_bytes(self.lanes)
        self.write_beats = timing.vector_beats(self.conv.output.itemsize, self.config)
        self.operand_bytes = operand_bytes(self.conv.weights.dtype)
        self.image_planes = plane_count(self.conv.image.tensor.dtype)
        self.weight_planes = plane_count(self.conv.weights.dtype)
        self.splits = self.image_planes > 1
        self.staged = self.loads or self.splits
        self.plane_pairs = self.image_planes * self.weight_planes
        shared, epilogue = self.conv.shared_weights, self.conv.epilogue
        self.has_weights = shared is not None and emitter.is_resident(shared)
        self.others = [
            (view, not emitter.is_resident(view.tensor))
            for view in self.conv.epilogue_views.values()
        ]
        self.ops = epilogue.ops if epilogue else []
        self.most_rows = self.config.bank_rows * (1 if epilogue and epilogue.temporaries else 2)

    @cached_property
    def boxes(self) -> list[Triple]:
        """Pixel boxes, the largest first. Narrow ones serve to cut a staged image's halo."""
        batch, height, width, _ = self.conv.output.shape
        most = self.most_rows
        boxes = {(1, 1, w) for w in tile_sizes(width, most)}
        for w in tile_sizes(width, most)[: 6 if self.staged else 1]:
            boxes |= {(1, h, w) for h in tile_sizes(height, most // w)}
        if height * width <= most:
            boxes |= {(b, height, width) for b in tile_sizes(batch, most // (height * width))}
        return sorted(boxes, key=lambda box: (math.prod(box), box[::-1]), reverse=True)

    def best(self, best: Tiling | None) -> Tiling | None:
        """The quickest of this mapping's tilings and `best`."""
        size, channels = self.conv.window.size, self._channels(1)
        for pixels in self.boxes:
            if best and self._array_cycles(pixels, (*size, channels), channels) > best.cycles:
                continue
            most = min(self.most_rows // math.prod(pixels), MAX_COUNT // self.lanes)
            for groups in tile_sizes(self.groups, most):
                for tiling in self._tilings(pixels, groups):
                    if best is None or tiling.cycles < best.cycles:
                        best = tiling
        return best

    def _channels(self, groups: int) -> int:
        """The most input channels that a chunk reads."""
        outputs, _, _, depth = self.conv.weights.shape
        width, share = groups * self.lanes, outputs // self.conv.groups
        straddles = width % share != 0 and share % width != 0
        return min(ceil_div(width, share) + straddles, self.conv.groups) * depth

    def _pieces(self, channels: int) -> Iterator[Triple]:
        """Ever smaller pieces of the reduction, from the whole of it."""
        height, width = self.conv.window.size
        cut_channels, size = not self.mapping.depthwise, self.config.array_size
        while True:
            yield height, width, channels
            if cut_channels and channels > size and (self.staged or channels > MAX_COUNT):
                channels = round_up(ceil_div(channels, 2), size)
            elif self.mapping.filtered and self._depth((height, width, channels)) > size:
                along = self.mapping.along
                height, width = ceil_div(height, 2 - along), ceil_div(width, 1 + along)
            elif height > 1:
                height = ceil_div(height, 2)
            elif width > 1:
                width = ceil_div(width, 2)
            elif cut_channels and channels > 1:
                channels = ceil_div(channels, 2)
            else:
                return

    def _depth(self, piece: Triple) -> int:
        return self.mapping.pattern(piece[:2], piece[2]).depth

    def _piece_count(self, piece: Triple, channels: int) -> int:
        return math.prod(map(ceil_div, (*self.conv.window.size, channels), piece))

    def _box_count(self, pixels: Triple) -> int:
        return math.prod(map(ceil_div, self.conv.output.shape, pixels))

    def _array_cycles(self, pixels: Triple, piece: Triple, channels: int) -> float:
        mapping, shape, boxes = self.mapping, self.conv.output.shape, self._box_count(pixels)
        positions, _, depth = mapping.pattern(piece[:2], piece[2])
        rows = math.prod(shape[:3]) / boxes
        if mapping.filtered:
            length = shape[1 + mapping.along]
            rows *= 1 + (depth - 1) * ceil_div(length, pixels[1 + mapping.along]) / length
            each = max(rows, 2)
        else:
            each = timing.run_cycles(depth, rows, self.config)
        runs = boxes * self.groups * self._piece_count(piece, channels) * math.prod(positions)
        return runs * self.plane_pairs * each

    def _image_box(self, pixels: Triple, piece: Triple) -> tuple[int, ...] | None:
        """The shape that one product reads, or None if its coordinates could overflow."""
        window, image = self.conv.window, self.conv.image
        height, width = (
            (pixels[1 + a] - 1) * window.stride[a] + (piece[a] - 1) * window.dilation[a] + 1
            for a in (0, 1)
        )
        box = (pixels[0], min(height, image.shape[1]), min(width, image.shape[2]), piece[2])
        pixel = box[3] * self.operand_bytes
        down, across = (box[2] * pixel, pixel) if self.staged else image.strides[1:3]
        return box if max(height * down, width * across) <= self.config.buffer_bytes else None

    def _move_cycles(self, view: View, box: tuple[int, ...]) -> tuple[float, float]:
        """A box's time on the port: alone, and when its bursts take turns with others."""
        run = view.itemsize
        for size, stride in zip(box[::-1], view.strides[::-1], strict=True):
            if stride != run:
                break
            run *= size
        runs = math.prod(box) * view.itemsize / run
        alone = timing.transfer_cycles(run, runs, self.config)
        return alone, alone + min(runs, self.config.reads_in_flight) * BURST_BEATS

    def _tilings(self, pixels: Triple, groups: int) -> Iterator[Tiling]:
        """With the largest piece that fits: weights streamed, and weights kept in the buffer."""
        channels, lanes = self._channels(groups), self.lanes
        chunks, boxes = ceil_div(self.groups, groups), self._box_count(pixels)
        width = min(groups * lanes, self.conv.output.shape[3])
        output = math.prod(pixels) * width * self.conv.output.itemsize * self.stores
        others = [math.prod(pixels) * width * view.itemsize * loads for view, loads in self.others]
        blocks, results = groups * self.block_bytes, output + sum(others)
        copies = (
            2 if math.prod(pixels) * groups > 1 or self.emitter.staging_bytes > 32 * lanes else 1
        )
        if copies * (results + blocks) > self.emitter.staging_bytes:
            return
        for piece in self._pieces(channels):
            positions, _, depth = self.mapping.pattern(piece[:2], piece[2])
            runs, box = groups * math.prod(positions), self._image_box(pixels, piece)
            deepest = self.config.array_size if self.mapping.depthwise else MAX_COUNT
            if box is None or depth > deepest or runs > MAX_COUNT:
                continue
            pieces = self._piece_count(piece, channels)
            image = math.prod(box) * self.conv.image.itemsize
            one_image = boxes == pieces == 1 and (chunks == 1 or self.conv.groups == 1)
            count = 1 if one_image else copies
            images, planes = (image * self.loads, count), (image * self.splits, count)
            room = self.emitter.staging_bytes - math.prod(images) - math.prod(planes)
            room -= copies * results
            if room >= copies * blocks:
                break
        else:
            return
        pieces *= self.weight_planes  # each plane of a piece's weights takes a slot
        # Loads use the host link, which is not the way to a weight memory with a port of its own.
        only_streams = self.conv.shared_weights or self.config.has_weight_port
        for weights in (0,) if only_streams else (0, runs * depth * lanes * self.operand_bytes):
            held, sets, spare = chunks, 1, 0
            if chunks * (blocks + weights * pieces) > room:
                sets, spare = copies, pieces
                held = (room - spare * weights) // (sets * blocks + weights * pieces)
            if held > 0:
                held = ceil_div(chunks, ceil_div(chunks, held))
                kept = (weights, held * pieces + spare if weights else 0)
                slots = (
                    images,
                    (output, copies),
                    (held * blocks, sets),
                    kept,
                    planes,
                    *((size, copies) for size in others),
                )
                yield self._priced(pixels, groups, held, piece, box, slots)

    def _priced(
        self,
        pixels: Triple,
        groups: int,
        held: int,
        piece: Triple,
        box: tuple[int, ...],
        slots: tuple[tuple[int, int], ...],
    ) -> Tiling:
        config, conv, channels = self.config, self.conv, self._channels(groups)
        boxes, pieces = self._box_count(pixels), self._piece_count(piece, channels)
        across = ceil_div(self.groups, groups)
        chunks, passes = boxes * across, ceil_div(across, held)
        vectors = math.prod(conv.output.shape[:3]) * self.groups
        positions, _, depth = self.mapping.pattern(piece[:2], piece[2])
        weight_rows = self.groups * pieces * math.prod(positions) * depth * self.weight_planes
        products, streamed = chunks * pieces * self.plane_pairs, weight_rows * self.image_planes
        rate = min(config.memory_bytes_per_cycle, config.port_bytes)

        array = self._array_cycles(pixels, piece, channels) + products * timing.PRODUCT_GAP
        vector: float = vectors * self.write_beats + chunks * timing.ACTIVATE_LATENCY
        vector += boxes * self.groups * timing.block_beats(self.terms, config)

        width = min(groups * self.lanes, conv.output.shape[3])
        load, head = self._move_cycles(conv.image, box) if self.loads else (0, 0)
        store = self._move_cycles(conv.output, (*pixels, width))[0] if self.stores else 0
        reloads = across if pieces > 1 or conv.groups > 1 else passes if boxes > 1 else 1
        port = load * boxes * pieces * reloads + store * chunks
        vector += load * boxes * pieces * reloads  # loads and lanes share the buffer's write port
        port += (self.groups * self.block_bytes + products * CHUNK_CODE_WORDS * 8) / rate
        if self.splits:
            split = 2 * (math.prod(box) / self.lanes * timing.vector_beats(2, config))
            split += 2 * timing.ACTIVATE_LATENCY
            head += split
            vector += split * boxes * pieces * reloads
        for op in self.ops:
            vector += vectors * len(op.operands) + chunks * timing.ACTIVATE_LATENCY
            port += chunks * CHUNK_CODE_WORDS * 8 / rate
        for view, loads in self.others:
            fetch = self._move_cycles(view, (*pixels, width))[0] * chunks * loads
            port, vector = port + fetch, vector + fetch
        if self.has_weights:
            weights = early = wait = 0.0
        elif kept := math.prod(slots[3]):
            weights = weight_rows * self.lanes * self.operand_bytes / rate
            early = min(self.emitter.idle_port_cycles, kept / rate, weights)
            wait = max(0, weights / across / pieces - early) + chunks * pieces
            if boxes > 1:  # all of them are loaded during the first pixel box
                wait += max(0, weights - early - max(0, array - port) / boxes)
            demand = streamed * boxes / array  # on the buffer's read that the lanes also use
            wait += demand * array / 64 + max(0, demand - 0.5) * self.follower_beats * vectors
        else:
            weights = timing.weight_cycles(streamed * boxes, self.operand_bytes, config)
            fifo = timing.weight_cycles(config.weight_fifo_rows, self.operand_bytes, config)
            early, wait = min(self.emitter.idle_port_cycles, fifo, weights), 0
            if config.has_weight_port:
                array, weights, early = max(array, weights), 0, 0
        port += weights

        # What the first chunk waits for and what follows the last cannot overlap the rest.
        tail = vector / chunks + store
        if boxes > 2 and passes == 1 and not self.stores:
            tail /= 2
        elif not self.stores:
            tail += timing.product_latency(config)
        tail += self.follower_beats * vectors / (boxes if passes == 1 else 1)
        busiest = max(array, vector, port - early)
        if math.prod(pixels) * groups > config.bank_rows:  # two slots stall more than three
            busiest += chunks * timing.product_latency(config)
        staged = sum(size * count for size, count in slots) / self.emitter.staging_bytes
        crowding = (port + vector) / 32 + max(0, staged - 0.5) * 4 * timing.memory_latency(config)
        moves = self.stores + sum(loads for _, loads in self.others)
        instructions = 2 * products + chunks * (1 + len(self.ops) + moves)
        instructions += boxes * pieces * reloads * (self.loads + 2 * self.splits)
        return Tiling(
            mapping=self.mapping,
            pixels=pixels,
            groups=groups,
            chunks_in_pass=held,
            piece=piece,
            slots=slots,
            instructions=instructions,
            cycles=busiest + head + wait + tail + crowding,
            idle_port_cycles=busiest - max(port, vector),
            vector_gap=(busiest - vector) / chunks,
        )


def choose_tiling(conv: Convolution, emitter: Emitter, follower_beats: int) -> Tiling:
    best = None
    for mapping in mappings(conv, emitter.config.lanes):
        best = _Search(mapping, emitter, follower_beats).best(best)
    if best is None:
        raise SystolicaError(f"layer {conv.layer} does not fit this chip; raise buffer_bytes")
    # A third slot lets transfers run a chunk further ahead, where it costs later layers no room.
    more = [(size, count + (count == 2)) for size, count in best.slots]
    deeper = (*more[:2], *best.slots[2:5], *more[5:])
    roomy = sum(size * count for size, count in deeper) <= emitter.staging_bytes / 2
    return replace(best, slots=deeper) if roomy else best
