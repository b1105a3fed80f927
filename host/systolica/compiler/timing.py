"""Estimates of how long the engines take, from the geometry and latencies that the ISA states.

They steer tiling and scheduling only. No result depends on them.
"""

import math

from systolica_hdl.config import Config
from systolica_hdl.isa import Activate, MatrixMultiply, geometry, latency

TRANSFER_BEATS = 256
"""A longer run is cut up, so that an urgent transfer never queues behind it for long."""
PRODUCT_GAP = latency.PRODUCT_GAP_CYCLES + 1
"""Idle cycles between two products, with one of margin."""
ACTIVATE_LATENCY = latency.VECTOR_FIRST_OPERAND_CYCLES + latency.lane_cycles(True) + 1
"""About what an `activate` takes beside its beats: the time until its first result."""


def memory_latency(config: Config) -> int:
    """Cycles from a transfer entering its queue to its retirement, beside its time on the port."""
    on_chip = latency.QUEUE_WORD_CYCLES + latency.FIRST_BURST_CYCLES + latency.DMA_RETIRE_CYCLES
    return latency.memory_cycles(config) + on_chip


def product_latency(config: Config) -> int:
    """Cycles from a product's last row to the start of an instruction that waits for it."""
    return latency.matrix_retire_cycles(config) + latency.QUEUE_WORD_CYCLES


def port_rate(config: Config) -> float:
    """Bytes that the memory port moves in a cycle, in full bursts."""
    burst_bytes = config.burst_beats * config.port_bytes
    lost_bytes = config.memory_burst_cycles * config.port_rate
    return config.port_rate * (burst_bytes / (burst_bytes + lost_bytes))


def transfer_cycles(run_bytes: int, runs: float, config: Config) -> float:
    """Time on the memory port. A run that is not whole beats is taken to straddle some."""
    straddled = run_bytes + config.port_bytes - math.gcd(run_bytes, config.port_bytes)
    one_burst = straddled / config.port_rate + config.memory_burst_cycles
    return runs * max(latency.BURST_INTERVAL_CYCLES, one_burst, straddled / port_rate(config))


def weight_cycles(rows: float, operand_bytes: int, config: Config) -> float:
    """Time on whichever port carries the weights."""
    rate = config.weight_bytes_per_cycle or port_rate(config)
    return rows * config.weight_pitch(operand_bytes) / min(rate, config.weight_port_bytes)


def run_cycles(depth: int, rows: float, config: Config) -> float:
    """The array's time for one run of `depth` weight rows, with `rows` streamed past each tile."""
    full, rest = divmod(depth, config.array_size)
    last = latency.tile_cycles(rows, rest) if rest else 0
    return full * latency.tile_cycles(rows, config.array_size) + last


def product_cycles(op: MatrixMultiply, config: Config) -> float:
    rows = geometry.streamed_rows(op)
    return geometry.weight_runs(op, config) * run_cycles(op.depth, rows, config) + PRODUCT_GAP


def activate_gap(config: Config) -> int:
    """The vector unit's time for an `activate` beside its beats, if the next needs no result."""
    return latency.VECTOR_GAP_CYCLES if config.vector_overlap else ACTIVATE_LATENCY


def activate_latency(config: Config) -> int:
    """Cycles from the end of `activate_cycles` to the instruction's retirement."""
    return (
        latency.vector_retire_cycles(config) - activate_gap(config) if config.vector_overlap else 0
    )


def follower_delay(op: Activate, config: Config) -> float:
    """Cycles from the start of `op` to that of an `activate` which reads its results."""
    cycles = activate_cycles(op, config)
    if not config.vector_overlap:
        return cycles
    until_first_result = cycles - activate_gap(config) if op.reduction else 0
    return max(cycles, until_first_result + latency.dependent_vector_cycles(config))


def activate_cycles(op: Activate, config: Config) -> float:
    """Reads and writes overlap, so the longer of the two decides."""
    operands = sum(geometry.operand_beats(each, config) for each in geometry.input_operands(op))
    block = geometry.channel_block_beats(op.block, config)
    reads = geometry.iterations(op, config) * operands
    reads += geometry.group_count(op.width, config) * block
    writes = geometry.result_vectors(op, config) * geometry.operand_beats(op.result, config)
    return max(reads, writes) * geometry.used_share(op, config) + activate_gap(config)
