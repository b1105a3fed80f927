"""How a matrix kernel is cut up to fit the accumulators and the buffer.

An *output tile* is a box of output pixels by some groups of L output channels. It fills one set
of accumulator rows, with a product for each *K tile* (a part of the sum: some taps of the window
by some input channels), and one `activate` drains it. The loops are, outermost first:

    for each pass over some output channels     their weights and biases may stay in the buffer
      for each box of pixels
        for each output tile of that pass and box
          for each K tile
"""

import math
from typing import Generic, NamedTuple, TypeVar

from systolica_hdl.isa.geometry import channel_block_beats, group_count, vector_beats

from ..kernels.ir import operand_bytes, plane_count
from ..kernels.mappings import Mapping, Pattern
from ..loops import ceil_div
from ..memory.constants import block_layout
from .emitter import Emitter
from .weights import weight_share

Triple = tuple[int, int, int]
T = TypeVar("T")


class Workload:
    """What all tilings of one mapping have in common: the work, and where its operands live.

    `follower_beats` is the vector unit's work for each output vector in the next kernel.
    """

    def __init__(self, mapping: Mapping, emitter: Emitter, follower_beats: int) -> None:
        self.mapping, self.follower_beats = mapping, follower_beats
        self.kernel = kernel = mapping.kernel
        self.config, self.staging_bytes = emitter.config, emitter.staging_bytes
        self.idle_port_cycles = emitter.idle_port_cycles
        self.pixels, self.channels = kernel.output.shape[-4:-1], kernel.output.shape[-1]
        self.repeats = math.prod(kernel.output.shape[:-4])
        self.groups = group_count(self.channels, self.config)
        self.output_vectors = self.repeats * math.prod(self.pixels) * self.groups
        self.block = block_layout(kernel, self.config)
        self.block_bytes = self.block.size(self.config.lanes)
        self.block_beats = channel_block_beats(self.block, self.config)
        self.operand_bytes = operand_bytes(kernel.weights.tensor.dtype)
        self.cell_bytes = self.operand_bytes * mapping.terms_per_row
        """What a weight row has for each cell."""
        self.image_planes = plane_count(kernel.image.tensor.dtype)
        self.weight_planes = plane_count(kernel.weights.tensor.dtype)
        self.epilogue_ops = kernel.epilogue.ops if kernel.epilogue else []
        fetches = sum(len(op.operands) for op in self.epilogue_ops) * self.config.vector_parts
        self.drain_beats = vector_beats(kernel.output.itemsize, self.config) + fetches

        resident = emitter.is_resident
        self.loads_image = not resident(mapping.stored_image.tensor)
        self.repacks_image = self.image_planes > 1 or mapping.origin is not None
        self.stages_image = self.loads_image or self.repacks_image
        self.stores_output = not resident(kernel.output.tensor)
        self.epilogue_loads = [v for v in kernel.epilogue_views.values() if not resident(v.tensor)]
        stored = kernel.weights.tensor if kernel.stacked else kernel.shared_weights
        self.loads_weights = not (stored and resident(stored))
        readable = kernel.weights.is_contiguous(-4) or mapping.transposed
        self.repacks_weights = kernel.stacked and (self.weight_planes > 1 or not readable)
        self.stages_stack = kernel.stacked and (self.loads_weights or self.repacks_weights)
        self.weight_share = weight_share(mapping, self.config, emitter.packs_weights)
        """The stored size of constant weights as a share of their plain size: under 1 if packed."""

    def box_count(self, pixels: Triple) -> int:
        """How many boxes of this size cover the output's pixels."""
        return self.repeats * math.prod(map(ceil_div, self.pixels, pixels))

    def matrices(self, pixels: Triple) -> int:
        """How many weight matrices a box of pixels meets. Each takes products of its own."""
        return pixels[0] if self.kernel.stacked else 1


class SlotSize(NamedTuple):
    """Some slots of `size` bytes each. With two, one is filled while the other is read."""

    size: int = 0
    slots: int = 0


class Staging(NamedTuple, Generic[T]):
    """The slots that a tiling takes in the buffer. An operand that is used in place has none."""

    loaded_image: T
    output: T
    channel_blocks: T
    weights: T
    """Those that the array reads. There are none for weights that stream from external memory."""
    repacked_image: T
    loaded_weights: T
    """Weights that have been loaded, and wait for the vector unit to repack them."""
    epilogue: T
    """For the epilogue's other operands, which take these slots in turn."""
    overrun: T
    """Never written. `read_weights` reads whole rows, so it may read past a stack's last slot."""


def staging_bytes(staging: Staging[SlotSize]) -> int:
    return sum(map(math.prod, staging))


class Tiles(NamedTuple):
    """The size of an output tile and of a K tile, and how many there are."""

    pixels: Triple
    """The batch, height and width of an output tile."""
    groups: int
    """Its groups of L output channels."""
    width: int
    """Its output channels."""
    k_tile: Triple
    """The height, width and input channels of a K tile."""
    pattern: Pattern
    image_box: tuple[int, ...]
    """The shape of the part of the image that one product reads."""
    boxes: int
    tiles_per_box: int
    k_tiles: int


class Tiling(NamedTuple):
    """One way to run a workload. A pass has `tiles_per_pass` output tiles for each box."""

    work: Workload
    tiles: Tiles
    tiles_per_pass: int
    staging: Staging[SlotSize]
    holds_weights: bool
    """Whether weights stay in the buffer for all pixels. If not, each box fetches them again."""

    @property
    def output_tiles(self) -> int:
        return self.tiles.boxes * self.tiles.tiles_per_box

    @property
    def passes(self) -> int:
        return ceil_div(self.tiles.tiles_per_box, self.tiles_per_pass)

    @property
    def products(self) -> int:
        work, tiles = self.work, self.tiles
        plane_pairs = work.image_planes * work.weight_planes
        return self.output_tiles * tiles.k_tiles * plane_pairs * work.matrices(tiles.pixels)

    @property
    def image_fetches(self) -> int:
        """How many boxes of the image are staged. Output tiles that read the same box share it."""
        tiles = self.tiles
        if tiles.k_tiles > 1 or self.work.kernel.groups > 1:
            return self.output_tiles * tiles.k_tiles
        return tiles.boxes * self.passes if tiles.boxes > 1 else 1

    @property
    def stack_fetches(self) -> int:
        """How many tiles of stacked weights are staged."""
        work, tiles = self.work, self.tiles
        stacks = work.box_count((tiles.pixels[0], work.pixels[1], work.pixels[2]))
        fetches = stacks if self.holds_weights else tiles.boxes
        return fetches * tiles.tiles_per_box * tiles.k_tiles * work.stages_stack

    @property
    def instructions(self) -> int:
        work = self.work
        per_tile = 1 + len(work.epilogue_ops) + len(work.epilogue_loads) + work.stores_output
        images = self.image_fetches * (work.loads_image + work.repacks_image * work.image_planes)
        per_stack = work.loads_weights + work.repacks_weights * work.weight_planes
        staging = images + self.stack_fetches * per_stack
        return 2 * self.products + self.output_tiles * per_tile + staging
