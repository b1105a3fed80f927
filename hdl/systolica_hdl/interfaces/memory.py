"""The ports through which engines reach external memory. `axi/` turns them into AXI4.

A beat is one transfer of the bus's full width, and a burst is a request for consecutive beats.
"""

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..isa import Segment
from ..parts.streams import flow, stream_of

ADDRESS_BITS = 32

WINDOW = data.StructLayout({"base": ADDRESS_BITS, "size": ADDRESS_BITS})
"""A range of external memory, in bytes. The base is a multiple of the widest port."""
WINDOWS = data.ArrayLayout(WINDOW, len(Segment))


def burst_layout(burst_beats: int) -> data.StructLayout:
    """Whole beats from an aligned address. A burst never crosses a 4 KiB boundary."""
    return data.StructLayout({"address": ADDRESS_BITS, "last_beat": range(burst_beats)})


def memory_reader(width_bytes: int, burst_beats: int) -> wiring.Signature:
    """A reader's side. Beats return in order and cannot be stalled, so request only what fits."""
    beat = data.StructLayout({"data": 8 * width_bytes, "last": 1, "error": 1})
    request = stream_of(burst_layout(burst_beats))
    return wiring.Signature({"request": Out(request), "beat": In(flow(beat))})


def memory_writer(width_bytes: int, burst_beats: int) -> wiring.Signature:
    """A writer's side. Each burst gets one `response`, whose payload is high for an error."""
    beat = data.StructLayout({"data": 8 * width_bytes, "mask": width_bytes})
    return wiring.Signature(
        {
            "request": Out(stream_of(burst_layout(burst_beats))),
            "beat": Out(stream_of(beat)),
            "response": In(flow(1)),
        }
    )
