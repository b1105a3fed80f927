"""The sizes that the compiler refuses. Each is known from shapes, before the work is done."""

from systolica_hdl.config import SHORT_ADDRESS_BITS, Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Segment

from ..ir import Graph
from ..ops.product import ArrayProduct
from ..runtime.program_file import segment_limit
from .loops import round_up

MAX_INSTRUCTIONS = 1 << 21
"""The most engine instructions in one chip's program, before any are rolled into loops."""
MAX_SLICE_INSTRUCTIONS = 1 << 23
"""The most in all the different programs of a slice together."""

PAGE_BYTES = 1 << SHORT_ADDRESS_BITS
"""A scalar register is added to an offset's low 32 bits, and does not carry. So no tensor in
external memory lies across a multiple of this."""


def within_one_page(start: int, size: int) -> int:
    """The first offset from `start` on at which `size` bytes lie within one page."""
    if size > PAGE_BYTES:
        raise SystolicaError(
            f"a tensor would take {size:,} bytes, and the limit is 4 GiB; use a smaller batch, or "
            "more chips with --slice"
        )
    next_page = round_up(start + 1, PAGE_BYTES)
    return next_page if start + size > next_page else start


def require_segment(segment: Segment, size: int, config: Config) -> None:
    if size > (limit := segment_limit(segment, config)):
        less = "a smaller model" if segment == Segment.CONSTANTS else "a smaller batch"
        raise SystolicaError(
            f"the {segment.name.lower()} segment would take {size:,} bytes, and the limit is "
            f"{limit:,}; use {less}, or more chips with --slice"
        )


def require_weights(graph: Graph, config: Config) -> None:
    """Refuse weights that overflow the constants segment, before any is laid out.

    The chip holds them in whole groups of lanes, and floats as bfloat16.
    """
    products = (node for node in graph.nodes if isinstance(node.op, ArrayProduct))
    outputs = {node.inputs[1]: node.output.shape[-1] for node in products}
    sizes = (
        round_up(count, config.lanes) * (weights.size // count) * min(weights.dtype.itemsize, 2)
        for weights, count in outputs.items()
        if weights.is_constant
    )
    require_segment(Segment.CONSTANTS, sum(sizes), config)


def require_instructions(count: int, layer: str, programs: int = 1) -> None:
    """Refuse `count` instructions up to the end of `layer`, in each of a slice's `programs`."""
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


def require_memory(size: int, config: Config) -> None:
    """Refuse a program whose code and segments, `size` bytes in all, exceed external memory."""
    if size > config.memory_bytes:
        raise SystolicaError(
            f"the program needs {size:,} bytes of a chip's external memory, and memory_bytes is "
            f"{config.memory_bytes:,}; use a smaller batch, or more chips with --slice"
        )
    if size >> config.bus_address_bits:
        raise SystolicaError(
            f"the program needs {size:,} bytes, and the chip addresses 4 GiB; "
            "use --set long_addresses=true"
        )
