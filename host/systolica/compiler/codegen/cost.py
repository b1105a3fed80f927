"""The cost model: an estimate of the cycles that a tiling takes, by which the search ranks them.

The array, the vector unit and the memory port work at the same time, so the busiest sets the
pace. To that is added what cannot overlap. `python -m benchmarks cost_model` measures the error.
"""

import math
from typing import NamedTuple

from systolica_hdl.config import Config
from systolica_hdl.isa.geometry import vector_beats
from systolica_hdl.isa.latency import READ_QUANTUM_BEATS, tile_cycles

from .. import timing
from ..kernels.ir import View
from ..kernels.mappings import Pattern
from ..loops import ceil_div
from .tiling import Tiling, Triple, Workload, staging_bytes

CODE_BYTES = 96
"""About what a product with its `read_weights`, or an epilogue's op, fetches as instructions."""
CONTENTION = 1 / 32
"""The share of a transfer's or an `activate`'s time that others lose to it, in bank conflicts and
arbitration. It also makes the tiling that moves less data win a tie."""
WEIGHT_READ_CONFLICTS = 1 / 64
"""The stall for each weight row that is read from the buffer, where the array reads too."""
EARLY_TILES = 4
"""The pointwise product after a depthwise one takes about this many times N pixels at once, so it
cannot start early on fewer."""
CROWDING_LATENCIES = 4
"""Staging that takes over half the free buffer overlaps the next kernel's, whose first loads then
wait. This many memory latencies are charged for each whole free buffer beyond that half."""


class Cost(NamedTuple):
    """The terms of the estimate, in cycles."""

    array: float
    """Rows streaming past weight tiles, and the gaps between products."""
    vector: float
    """Requantization, the epilogue and repacking. Loads count too: they take its write port."""
    port: float
    """Operands, results, weights, channel blocks and code on the memory port."""
    prefetched: float
    """The part of `port` that fits into time that earlier layers leave idle."""
    bank_stalls: float
    """Only two tiles of two banks fit the accumulators, so a product waits for a drain."""
    startup: float
    """Staging the first product's operands, before which nothing can start."""
    weight_stalls: float
    """The array waiting for weights that go through the buffer."""
    drain: float
    """Requantizing and storing the last tile, and the next kernel's work that waits for it."""
    crowding: float
    """See `CROWDING_LATENCIES`."""

    @property
    def steady_state(self) -> float:
        return max(self.array, self.vector, self.port - self.prefetched) + self.bank_stalls

    @property
    def total(self) -> float:
        contention = (self.port + self.vector) * CONTENTION
        exposed = self.startup + self.weight_stalls + self.drain + self.crowding
        return self.steady_state + exposed + contention


def _fill(work: Workload, pixels: Triple, pattern: Pattern, axis: int) -> float:
    """The pixels along an axis that only fill a depthwise filter, which each box does anew."""
    mapping, window, length = work.mapping, work.kernel.window, work.pixels[1 + axis]
    boxes, taps = ceil_div(length, pixels[1 + axis]), pattern.taps[axis]
    if not mapping.segments:
        return boxes * (taps - 1)
    # The padding above the image and to its right is not streamed. K tiles may be unequal.
    all_taps = mapping.pattern(window.size, 1).taps[axis]
    k_tiles, padding = ceil_div(all_taps, taps), window.before[axis]
    if axis == mapping.along:
        span = (window.size[axis] - 1) * window.dilation[axis] + 1
        end = (length - 1) * window.stride[axis] + span - padding
        padding = end - work.kernel.image.shape[axis - 3] + window.stride[axis] - 1
    skipped = min(max(padding, 0) // window.stride[axis], taps - 1)
    return (boxes * (all_taps - k_tiles) - skipped) / k_tiles


def array_cycles(work: Workload, pixels: Triple, pattern: Pattern, k_tiles: int) -> float:
    """The time in which weight tiles are in use, without the gaps between products."""
    mapping, config = work.mapping, work.config
    blocks = work.box_count((pixels[0] // work.matrices(pixels), pixels[1], pixels[2]))
    rows = work.output_vectors / work.groups / blocks
    if mapping.filtered:
        for axis in mapping.filter_axes:
            rows *= 1 + _fill(work, pixels, pattern, axis) / work.pixels[1 + axis]
        run = tile_cycles(rows, pattern.depth * bool(mapping.segments))
    else:  # the transposer needs a read for each column of a tile
        run = timing.run_cycles(pattern.depth, max(rows, config.lanes * mapping.transposed), config)
    runs = blocks * work.groups * k_tiles * math.prod(pattern.positions)
    return runs * work.image_planes * work.weight_planes * run


def drain_cycles(work: Workload, output_tiles: int) -> float:
    """The vector unit's time to take all sums through requantization and the epilogue."""
    activates = output_tiles * (1 + len(work.epilogue_ops))
    return work.output_vectors * work.drain_beats + activates * timing.ACTIVATE_LATENCY


def lower_bound(array: float, drain: float, output_tiles: int) -> float:
    """The least total of any tiling with these `array_cycles` and `drain_cycles`."""
    busiest = max(array + output_tiles * timing.PRODUCT_GAP, drain)
    return busiest + drain * CONTENTION + drain / output_tiles / 2


def _transfer(view: View, box: tuple[int, ...], config: Config) -> tuple[float, float]:
    """A box's time on the port: alone, and when its bursts take turns with those of others."""
    run = view.itemsize
    for size, stride in zip(box[::-1], view.strides[::-1], strict=False):
        if size > 1 and abs(stride) != run:
            break
        run *= size
    runs = math.prod(box) * view.itemsize / run
    alone = timing.transfer_cycles(run, runs, config)
    return alone, alone + min(runs, config.reads_in_flight) * READ_QUANTUM_BEATS


def _repack(elements: int, planes: int, contiguous: bool, config: Config) -> float:
    """The vector unit's time for a box. It moves scattered elements one at a time."""
    beats = elements / config.lanes * vector_beats(2, config) if contiguous else elements
    return planes * (beats + timing.ACTIVATE_LATENCY)


def _image(tiling: Tiling) -> tuple[float, float, float]:
    """For one box of the image: its time on the port, alone and among others, and the vector
    unit's time to repack it."""
    work, box = tiling.work, tiling.tiles.image_box
    mapping, config = work.mapping, work.config
    load, first, repack = 0.0, 0.0, 0.0
    if work.loads_image:
        load, first = _transfer(mapping.stored_image, mapping.stored_box(box), config)
    if mapping.origin:  # boxes side by side share a load, and a border takes two more instructions
        load *= box[2] / work.pixels[2]
        borders = 2 * box[2] / work.pixels[2] if mapping.origin.window.before[1] else 0.5
        repack = math.prod(box[:3]) * ceil_div(box[3], config.lanes)
        repack += (1 + 2 * borders) * timing.ACTIVATE_LATENCY
    elif work.repacks_image:
        repack = _repack(math.prod(box), 2, True, config)
    return load, first, repack


def _constant_weights(tiling: Tiling, array: float, port: float) -> tuple[float, float, float]:
    """For weights that are laid out at compile time: their time on a port, the part of that which
    is prefetched, and the array's stalls. `port` is the time of all other transfers."""
    work, tiles, config = tiling.work, tiling.tiles, tiling.work.config
    runs = work.groups * tiles.k_tiles * math.prod(tiles.pattern.positions)
    rows = runs * tiles.pattern.depth * work.weight_planes
    rows_read = rows * work.image_planes * tiles.boxes
    if not tiling.holds_weights:  # they stream
        cycles = timing.weight_cycles(rows_read * work.weight_share, work.cell_bytes, config)
        early = timing.weight_cycles(config.weight_fifo_rows, work.cell_bytes, config)
        if tiles.boxes == 1 and not config.has_weight_port:
            # `prefetch_weights` can load those of whole products, but for one in the way of others.
            room, each = work.staging_bytes / timing.port_rate(config), cycles / tiling.products
            early = max(early, (room // each - 1) * each)
        return cycles, min(work.idle_port_cycles, early, cycles), 0
    rate = timing.port_rate(config)
    cycles = rows * work.weight_share * config.lanes * work.cell_bytes / rate
    prefetched = min(work.idle_port_cycles, math.prod(tiling.staging.weights) / rate, cycles)
    # The first product waits for its own weights, and each has a dependency to check.
    stalls = max(0, cycles / tiles.tiles_per_box / tiles.k_tiles - prefetched)
    stalls += tiling.output_tiles * tiles.k_tiles
    if tiles.boxes > 1:  # all are needed during the first box, which has little idle port time
        idle = max(0, array - port - drain_cycles(work, tiling.output_tiles)) / tiles.boxes
        stalls += max(0, cycles - prefetched - idle)
    # Weights share a read port with the vector unit. Past half its time, the next kernel starves.
    starved = max(0, rows_read / array - 0.5) * work.follower_beats * work.output_vectors
    return cycles, prefetched, stalls + rows_read * WEIGHT_READ_CONFLICTS + starved


def _stacked_weights(tiling: Tiling, array: float, vector: float) -> tuple[float, ...]:
    """For stacked weights: their time on the port and on the vector unit, the time to stage their
    first tile, and the array's stalls. `vector` is the time of all other vector work."""
    work, tiles, config = tiling.work, tiling.tiles, tiling.work.config
    stack = work.mapping.matrices(work.kernel.weights)
    as_stored = stack if stack.is_contiguous(-1) else stack.transposed((0, 2, 1))
    tile = (tiles.pattern.depth, tiles.width)
    box = (tiles.pixels[0], *(tile if work.kernel.weights.is_contiguous(-4) else tile[::-1]))
    load, first = _transfer(as_stored, box, config) if work.loads_weights else (0, 0)
    repack = _repack(math.prod(box), work.weight_planes, stack.is_contiguous(-1), config)
    repack *= work.repacks_weights
    staging = (load + repack) * tiling.stack_fetches
    reads = tiles.pattern.depth * tiles.groups * (config.arrays if work.mapping.transposed else 1)
    stalls = tiling.products * reads * WEIGHT_READ_CONFLICTS
    if tiling.holds_weights:  # a matrix is staged in the idle time of its first box alone
        boxes = math.prod(map(ceil_div, work.pixels[1:], tiles.pixels[1:]))
        stalls += max(0, staging - max(0, array - vector) / boxes)
    return load * tiling.stack_fetches, staging, first + repack, stalls


def estimate(tiling: Tiling) -> Cost:
    work, tiles, count = tiling.work, tiling.tiles, tiling.output_tiles
    kernel, config, products = work.kernel, work.config, tiling.products
    output_box, fetches = (*tiles.pixels, tiles.width), tiling.image_fetches

    load, startup, repack = _image(tiling)
    loads, startup = load * fetches, startup + repack
    loads += sum(_transfer(view, output_box, config)[0] for view in work.epilogue_loads) * count
    store = _transfer(kernel.output, output_box, config)[0] if work.stores_output else 0
    code = (products + count * len(work.epilogue_ops)) * CODE_BYTES
    block_reads = tiles.boxes * work.groups * work.block_beats

    array = array_cycles(work, tiles.pixels, tiles.pattern, tiles.k_tiles)
    array += products * timing.PRODUCT_GAP
    vector = drain_cycles(work, count) + block_reads + loads + repack * fetches
    port = (work.groups * work.block_bytes + code) / timing.port_rate(config)
    port += loads + store * count
    weights = prefetched = weight_stalls = 0.0
    if kernel.stacked:
        loading, staging, first, weight_stalls = _stacked_weights(tiling, array, vector)
        port, vector, startup = port + loading, vector + staging, startup + first
    elif work.loads_weights:
        weights, prefetched, weight_stalls = _constant_weights(tiling, array, port)
    if config.has_weight_port:  # their own port holds up only the array
        array, weights, prefetched = max(array, weights), 0, 0

    # The next kernel can start on the first boxes of a resident output, if one pass completes them.
    # Not so for a stack, whose matrices are often merged next, as attention's heads are.
    early_boxes = tiles.boxes if tiling.passes == 1 and not kernel.stacked else 1
    drain = vector / count + store
    if not work.stores_output:
        few_pixels = (early_boxes - 1) * math.prod(tiles.pixels) < EARLY_TILES * config.array_size
        overlaps = early_boxes > 2 and not (work.mapping.depthwise and few_pixels)
        drain = drain / 2 if overlaps else drain + timing.product_latency(config)
    two_banks = math.prod(tiles.pixels) * tiles.groups > config.bank_rows
    excess = max(0, staging_bytes(tiling.staging) / work.staging_bytes - 0.5)
    return Cost(
        array=array,
        vector=vector,
        port=port + weights,
        prefetched=prefetched,
        bank_stalls=count * timing.product_latency(config) * two_banks,
        startup=startup,
        weight_stalls=weight_stalls,
        drain=drain + work.follower_beats * work.output_vectors / early_boxes,
        crowding=excess * CROWDING_LATENCIES * timing.memory_latency(config),
    )
