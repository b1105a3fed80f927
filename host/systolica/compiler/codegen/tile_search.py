"""The search for a matrix kernel's tiling: it lists those that fit, and takes the cheapest.

For each mapping it tries boxes of pixels, and for each box, numbers of output channels. Those make
an output tile, which gets the largest K tile that fits. `tiling.py` defines these terms.
"""

import math
from collections.abc import Callable, Iterator

from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa.geometry import Segments

from ...ir import Window
from ..kernels.ir import MatrixKernel
from ..kernels.mappings import Mapping, Pattern, mappings
from ..loops import MAX_COUNT, balanced, ceil_div, round_up, tile_sizes
from . import cost
from .emitter import Emitter
from .tiling import SlotSize, Staging, Tiles, Tiling, Triple, Workload, staging_bytes

NARROW_BOXES = 6
"""How many widths are tried where a squarer box has less of a halo, to load or to stream."""
MIN_DOUBLE_BUFFER_VECTORS = 32
"""With no more staging than this many vectors, the smallest tile makes do with single slots."""


def choose_tiling(kernel: MatrixKernel, emitter: Emitter, follower_beats: int) -> Tiling:
    """The tiling with the fewest estimated cycles.

    `follower_beats` is the vector unit's work in the next kernel, for each of this one's output
    vectors. A tiling that lets that work start early is cheaper.
    """
    best, least = None, math.inf
    for tiling in candidates(kernel, emitter, follower_beats, lambda: least):  # noqa: B023
        if (cycles := cost.estimate(tiling).total) < least:
            best, least = tiling, cycles
    if best is None:
        raise SystolicaError(f"layer {kernel.layer} does not fit this chip; raise buffer_bytes")
    # A third slot lets transfers run a tile further ahead, where it costs later layers no room.
    moved = {name: getattr(best.staging, name) for name in ("loaded_image", "output", "epilogue")}
    more = {name: SlotSize(size, count * 3 // 2) for name, (size, count) in moved.items()}
    deeper = best.staging._replace(**more)
    roomy = staging_bytes(deeper) <= emitter.staging_bytes / 2
    return best._replace(staging=deeper) if roomy else best


def candidates(
    kernel: MatrixKernel, emitter: Emitter, follower_beats: int, to_beat: Callable[[], float]
) -> Iterator[Tiling]:
    """The tilings of every mapping, but for some that are sure to cost more than `to_beat()`."""
    config = emitter.config
    # A tile may fill two accumulator banks, unless the epilogue needs one for its temporary.
    rows = config.bank_rows * (1 if kernel.epilogue and kernel.epilogue.temporaries else 2)
    for mapping in mappings(kernel, config):
        work = Workload(mapping, emitter, follower_beats)
        whole_sum = mapping.pattern(mapping.kernel.window.size, _input_channels(work, 1))
        for pixels in _pixel_boxes(work, rows):
            array, boxes = cost.array_cycles(work, pixels, whole_sum, 1), work.box_count(pixels)
            if array > to_beat():
                continue
            most = min(rows // math.prod(pixels), MAX_COUNT // config.lanes)
            for groups in tile_sizes(work.groups, most):
                count = boxes * ceil_div(work.groups, groups)
                if cost.lower_bound(array, cost.drain_cycles(work, count), count) < to_beat():
                    yield from _tilings(work, pixels, groups)


def _pixel_boxes(work: Workload, most: int) -> list[Triple]:
    """Boxes of at most `most` pixels, the largest first."""
    batch, height, width = work.pixels
    boxes = {(1, 1, w) for w in tile_sizes(width, most)}
    segments, widest = work.mapping.segments, most
    if segments and work.mapping.along == 1 and width > segments.longest_line:
        widest = min(most, segments.longest_line - segments.rows + 1)
    for w in tile_sizes(width, widest)[: NARROW_BOXES if work.stages_image or segments else 1]:
        boxes |= {(1, h, w) for h in tile_sizes(height, most // w)}
    if height * width <= most:
        boxes |= {(b, height, width) for b in tile_sizes(batch, most // (height * width))}
    return sorted(boxes, key=lambda box: (math.prod(box), box[::-1]), reverse=True)


def _input_channels(work: Workload, groups: int) -> int:
    """The most input channels that `groups` lane groups of output channels depend on."""
    kernel = work.kernel
    width, share = groups * work.config.lanes, work.channels // kernel.groups
    straddles = width % share != 0 and share % width != 0
    return min(ceil_div(width, share) + straddles, kernel.groups) * kernel.weights.shape[-1]


def _k_tiles(work: Workload, channels: int) -> Iterator[Triple]:
    """Ever smaller K tiles, from the whole sum. Each cut is the one that costs the array least."""
    mapping, (height, width) = work.mapping, work.kernel.window.size
    size = work.config.array_size * mapping.terms_per_row
    staged = work.stages_image or work.stages_stack
    if mapping.segments:
        height, width = _largest_filter(work.kernel.window, mapping.segments, mapping.along)
    cuts_channels = not (mapping.depthwise or mapping.origin)
    while True:
        yield height, width, channels
        if cuts_channels and channels > size and (staged or channels > MAX_COUNT):
            channels = round_up(ceil_div(channels, 2), size)
        elif mapping.filtered and mapping.pattern((height, width), channels).depth > size:
            height, width = ceil_div(height, 2 - mapping.along), ceil_div(width, 1 + mapping.along)
        elif height > 1:
            height = ceil_div(height, 2)
        elif width > 1 and not mapping.transposed:  # its whole tiles would reach the next taps
            width = ceil_div(width, 2)
        elif cuts_channels and channels > mapping.terms_per_row:
            channels = round_up(ceil_div(channels, 2), mapping.terms_per_row)
        else:
            return


def _largest_filter(window: Window, segments: Segments, along: int) -> tuple[int, int]:
    """The height and width of the largest equal parts of `window` that fit a column."""

    def taps(axis: int) -> int:
        span = (segments.rows if axis == along else segments.number) * window.stride[axis]
        return balanced(window.size[axis], ceil_div(span, window.dilation[axis]))

    return taps(0), taps(1)


def _fits_line_buffers(mapping: Mapping, pixels: Triple, pattern: Pattern) -> bool:
    line = pixels[1 + mapping.along] + pattern.taps[mapping.along] - 1
    return not mapping.segments or line <= mapping.segments.longest_line


def _encodable_tiles(work: Workload, pixels: Triple, groups: int) -> Iterator[Tiles]:
    """The output tile with each K tile whose counts and coordinates fit an instruction."""
    config, window, image = work.config, work.kernel.window, work.kernel.image
    mapping = work.mapping
    channels, width = _input_channels(work, groups), min(groups * config.lanes, work.channels)
    deepest = config.array_size if work.mapping.depthwise else MAX_COUNT
    for k_tile in _k_tiles(work, channels):
        pattern = work.mapping.pattern(k_tile[:2], k_tile[2])
        rows = (pixels[1] - 1) * window.stride[0] + (k_tile[0] - 1) * window.dilation[0] + 1
        columns = (pixels[2] - 1) * window.stride[1] + (k_tile[1] - 1) * window.dilation[1] + 1
        box = (pixels[0], min(rows, image.shape[-3]), min(columns, image.shape[-2]), k_tile[2])
        pixel = box[3] * work.operand_bytes
        down, across = (box[2] * pixel, pixel) if work.stages_image else image.strides[-3:-1]
        if mapping.origin:
            down, across = pixel, box[1] * pixel
        if (
            max(rows * down, columns * across) <= config.buffer_bytes
            and pattern.depth <= deepest
            and _fits_line_buffers(mapping, pixels, pattern)
            and groups * math.prod(pattern.positions) <= MAX_COUNT
        ):
            k_tiles = math.prod(map(ceil_div, (*window.size, channels), k_tile))
            counts = work.box_count(pixels), ceil_div(work.groups, groups), k_tiles
            yield Tiles(pixels, groups, width, k_tile, pattern, box, *counts)


def _tilings(work: Workload, pixels: Triple, groups: int) -> Iterator[Tiling]:
    """Up to two tilings of this output tile, both with the largest K tile that fits.

    One fetches the weights again for each box of pixels, and the other holds them in the buffer.
    """
    kernel, config, vectors = work.kernel, work.config, math.prod(pixels) * groups
    roomy = work.staging_bytes > MIN_DOUBLE_BUFFER_VECTORS * config.lanes
    # `copies` is 2 for double buffering, and `blocks` is the bytes of a tile's channel blocks.
    copies, blocks = 2 if vectors > 1 or roomy else 1, groups * work.block_bytes
    elements = math.prod(pixels) * min(groups * config.lanes, work.channels)
    output = SlotSize(elements * kernel.output.itemsize * work.stores_output, copies)
    widest = max((view.itemsize for view in work.epilogue_loads), default=0)
    epilogue = SlotSize(elements * widest, copies * len(work.epilogue_loads))
    if math.prod(output) + math.prod(epilogue) + copies * blocks > work.staging_bytes:
        return
    for tiles in _encodable_tiles(work, pixels, groups):
        image = math.prod(tiles.image_box) * kernel.image.itemsize
        loaded = math.prod(work.mapping.stored_box(tiles.image_box)) * kernel.image.itemsize
        one_box = tiles.boxes == tiles.k_tiles == 1 and 1 in (tiles.tiles_per_box, kernel.groups)
        images = 1 if one_box else copies
        stack = pixels[0] * tiles.width * math.prod(tiles.k_tile) * kernel.weights.itemsize
        staging = Staging(
            loaded_image=SlotSize(loaded * work.loads_image, images),
            output=output,
            channel_blocks=SlotSize(),
            weights=SlotSize(stack * work.stages_stack, copies),
            repacked_image=SlotSize(image * work.repacks_image, images),
            loaded_weights=SlotSize(stack * work.loads_weights * work.repacks_weights, copies),
            epilogue=epilogue,
            overrun=SlotSize(config.row_bytes, kernel.stacked),
        )
        if (room := work.staging_bytes - staging_bytes(staging)) >= copies * blocks:
            break
    else:
        return

    def passes(weights: int, slots_per_tile: int, room: int) -> Iterator[Tiling]:
        """The tiling whose passes over the pixels cover as many output channels as fit `room`.

        Each output tile of a pass takes its channel blocks, and `slots_per_tile` slots of `weights`
        bytes each. If `weights` is 0, they are not held.
        """
        length, block_sets, spare = tiles.tiles_per_box, 1, slots_per_tile * kernel.stacked
        if length * blocks + (length * slots_per_tile + spare) * weights > room:
            block_sets, spare = copies, slots_per_tile  # to load the next pass during this one
            length = (room - spare * weights) // (block_sets * blocks + weights * slots_per_tile)
        if length > 0:
            length = balanced(tiles.tiles_per_box, length)
            held = SlotSize(weights, length * slots_per_tile + spare)
            slots = staging._replace(
                channel_blocks=SlotSize(length * blocks, block_sets),
                weights=held if weights else staging.weights,
            )
            yield Tiling(work, tiles, length, slots, holds_weights=weights > 0)

    yield from passes(0, 0, room)
    if work.stages_stack and pixels[1:] != work.pixels[1:]:
        yield from passes(stack, tiles.k_tiles, room + math.prod(staging.weights))
    # Loads use the host link, which is not the way to a weight memory with a port of its own.
    elif not (kernel.stacked or kernel.shared_weights or config.has_weight_port):
        rows = groups * math.prod(tiles.pattern.positions) * tiles.pattern.depth
        slots_per_tile = tiles.k_tiles * work.weight_planes
        yield from passes(rows * config.lanes * work.cell_bytes, slots_per_tile, room)
