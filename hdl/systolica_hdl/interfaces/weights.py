"""The port through which weight fetch fills the weight FIFO."""

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..parts.streams import flow, stream_of
from .operands import OPERAND, mode_flags


def fill_port(lanes: int, **options: bool) -> wiring.Signature:
    """Weight fetch's side. Each `read_weights` sends one `descriptor`, and then its rows on `row`.

    The descriptor says that `runs + 1` weight matrices of `depth + 1` rows follow, and how their
    bytes are encoded. Rows have credit-based flow control: the sender counts the FIFO's free rows,
    and `freed` pulses for each row that leaves the FIFO.
    """
    descriptor = data.StructLayout(
        {
            "depth": 16,
            "runs": 16,
            "unsigned": 1,
            "zero_point": OPERAND,
            **mode_flags(**options),
        }
    )
    weight_bits = 16 if options.get("bfloat16") else 8
    return wiring.Signature(
        {
            "descriptor": Out(stream_of(descriptor)),
            "row": Out(flow(weight_bits * lanes)),
            "freed": In(1),
        }
    )
