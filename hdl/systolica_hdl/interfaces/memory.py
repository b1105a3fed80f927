"""The ports through which engines reach external memory. `axi/` turns them into AXI4.

A beat is one transfer of the bus's full width, and a burst is a request for consecutive beats.
"""

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import SHORT_ADDRESS_BITS, Config
from ..isa import Segment
from ..parts.streams import flow, stream_of

CODE_SIZE_BITS = SHORT_ADDRESS_BITS


def window_layout(config: Config) -> data.StructLayout:
    """A range of external memory, in bytes. The base is a multiple of the widest port."""
    return data.StructLayout(dict.fromkeys(("base", "size"), config.bus_address_bits))


def windows_layout(config: Config) -> data.ArrayLayout:
    """A window for each segment."""
    return data.ArrayLayout(window_layout(config), len(Segment))


def burst_layout(config: Config) -> data.StructLayout:
    """Whole beats from an aligned address. A burst never crosses a 4 KiB boundary of a bus."""
    fields = {"address": config.bus_address_bits, "last_beat": range(config.burst_beats)}
    return data.StructLayout(fields)


def memory_reader(config: Config, width_bytes: int) -> wiring.Signature:
    """A reader's side. Beats return in order and cannot be stalled, so request only what fits."""
    beat = data.StructLayout({"data": 8 * width_bytes, "last": 1, "error": 1})
    request = stream_of(burst_layout(config))
    return wiring.Signature({"request": Out(request), "beat": In(flow(beat))})


def memory_writer(config: Config) -> wiring.Signature:
    """A writer's side. Each burst gets one `response`, whose payload is high for an error."""
    beat = data.StructLayout({"data": 8 * config.port_bytes, "mask": config.port_bytes})
    return wiring.Signature(
        {
            "request": Out(stream_of(burst_layout(config))),
            "beat": Out(stream_of(beat)),
            "response": In(flow(1)),
        }
    )
