"""The sizes that the compiler refuses. Each is known from shapes, before the work is done."""

import math

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Segment

from ..graph import Conv, Graph
from ..program_file import MAX_SEGMENT_BYTES
from .loops import round_up

MAX_INSTRUCTIONS = 1 << 21
"""For the engines of one chip, before any are rolled into loops."""
MAX_SLICE_INSTRUCTIONS = 1 << 23
"""For all the different programs of a slice."""


def require_segment(segment: Segment, size: int) -> None:
    if size > MAX_SEGMENT_BYTES:
        less = "a smaller model" if segment == Segment.CONSTANTS else "a smaller batch"
        raise SystolicaError(
            f"the {segment.name.lower()} segment would take {size:,} bytes, and the limit is "
            f"{MAX_SEGMENT_BYTES:,}; use {less}, or more chips with --slice"
        )


def require_weights(graph: Graph, config: Config) -> None:
    """The chip holds weights in whole groups of lanes, and floats as bfloat16."""
    arrays = {id(node.weights): node.weights for node in graph.nodes if isinstance(node, Conv)}
    sizes = (
        round_up(len(each), config.lanes) * math.prod(each.shape[1:]) * min(each.itemsize, 2)
        for each in arrays.values()
    )
    require_segment(Segment.CONSTANTS, sum(sizes))


def require_instructions(count: int, layer: str, programs: int = 1) -> None:
    """`count` are those up to the end of `layer`, in each of about equal `programs`."""
    if count > MAX_INSTRUCTIONS:
        raise SystolicaError(
            f"the program would have {count:,} instructions by layer {layer}, and the limit is "
            f"{MAX_INSTRUCTIONS:,}; use a smaller batch or a larger chip"
        )
    if count * programs > MAX_SLICE_INSTRUCTIONS:
        raise SystolicaError(
            f"the slice's {programs} programs would have {count * programs:,} instructions by "
            f"layer {layer}, and the limit is {MAX_SLICE_INSTRUCTIONS:,}; use fewer chips or "
            "larger ones"
        )
