"""The accumulators' two ports: one for the systolic array and one for the vector unit."""

from amaranth import signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..parts.streams import flow, stream_of

SUMS_LAG_CYCLES = 4
"""An update comes this long before its sums, which leaves time to read the row's old value."""


def int32_lanes(lanes: int) -> data.ArrayLayout:
    return data.ArrayLayout(signed(32), lanes)


def array_port(lanes: int, rows: int, bfloat16: bool = False) -> wiring.Signature:
    """The array's side. `update` names a row, and whether `sums` add to it or overwrite it."""
    update = {"row": range(rows), "accumulate": 1}
    if bfloat16:
        update["floating"] = 1
    return wiring.Signature(
        {"update": Out(flow(data.StructLayout(update))), "sums": Out(int32_lanes(lanes))}
    )


def vector_port(lanes: int, rows: int) -> wiring.Signature:
    """The vector unit's side. `read` names a row, whose `data` has the buffer's read latency.

    `write` stores the lanes whose bits are set in its `lanes` mask.
    """
    write = data.StructLayout({"row": range(rows), "lanes": lanes, "data": int32_lanes(lanes)})
    return wiring.Signature(
        {
            "read": Out(stream_of(range(rows))),
            "data": In(int32_lanes(lanes)),
            "write": Out(stream_of(write)),
        }
    )
