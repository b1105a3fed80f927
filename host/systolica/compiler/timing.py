"""Estimates of how long the engines take, from the figures that the blocks document.

They steer tiling and ordering only. No result depends on them.
"""

import math

from systolica_hdl.config import Config
from systolica_hdl.isa import Activate, Channels, MatrixMultiply, Space, Term, Vectors

from .loops import ceil_div

PRODUCT_GAP = 5
"""Idle cycles between two products."""
ACTIVATE_LATENCY = 30
"""Cycles from an `activate`'s last fetch to the start of the next."""


def memory_latency(config: Config) -> int:
    return config.memory_latency_cycles + 10


def product_latency(config: Config) -> int:
    """Cycles from a product's last row to its retirement."""
    return 2 * config.array_size + 14


def transfer_cycles(run_bytes: int, runs: float, config: Config) -> float:
    """Time on the memory port. A run that is not whole beats is taken to straddle some."""
    port = config.port_bytes
    beats = (run_bytes + port - math.gcd(run_bytes, port)) / port
    return runs * max(2, beats * max(1, port / config.memory_bytes_per_cycle))


def weight_cycles(rows: float, operand_bytes: int, config: Config) -> float:
    """Time on whichever port carries the weights."""
    rate = config.weight_bytes_per_cycle or config.memory_bytes_per_cycle
    return rows * config.weight_pitch(operand_bytes) / min(rate, config.weight_port_bytes)


def run_cycles(depth: int, rows: float, config: Config) -> float:
    """The array's time for one run of `depth` weight rows, with `rows` streamed past each tile."""
    full, rest = divmod(depth, config.array_size)
    return full * max(rows, config.array_size) + (max(rows, rest, 2) if rest else 0)


def product_cycles(op: MatrixMultiply, config: Config) -> float:
    along, *lines = op.counts
    rows = (along + (op.depth - 1) * op.depthwise) * math.prod(lines)
    runs = ceil_div(op.width, config.lanes) * math.prod(op.kernel)
    return runs * run_cycles(op.depth, rows, config) + PRODUCT_GAP


def vector_beats(element_bytes: int, config: Config) -> int:
    return ceil_div(config.lanes * element_bytes, config.row_bytes)


def block_beats(channels: Channels, config: Config) -> int:
    wide = vector_beats(4, config)
    return (0, wide, 2 * wide + 1)[channels]


def activate_cycles(op: Activate, config: Config) -> float:
    def beats(vectors: Vectors) -> int:
        if vectors.space != Space.BUFFER or vectors.broadcast:
            return 1
        return vector_beats(vectors.element.bytes, config)

    iterations = math.prod(op.counts)
    fetches = iterations * (beats(op.source) + (beats(op.second) if op.term != Term.NONE else 0))
    writes = math.prod(op.counts[op.reduced_loops if op.reduction else 0 :]) * beats(op.result)
    group = max(fetches + block_beats(op.channels, config), writes)
    return ceil_div(op.width, config.lanes) * group + ACTIVATE_LATENCY
