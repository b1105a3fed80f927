"""The latency of each block in cycles, and the depth of each queue that limits its throughput.

This is the only place that states them. The RTL is built from a figure here, or a test holds the
RTL to it, but for the two that are marked as estimates. The timing model and the compiler's cost
model derive their own figures from these.
"""

import math

from ..config import MAX_READS_IN_FLIGHT, Config

# Parts that many blocks use.

SKID_BUFFER_DEPTH = 2
"""Payloads that a skid buffer holds."""
LOOP_NEST_CYCLES = 2
"""From the start of a loop nest to its first iteration."""
BUFFER_READ_CYCLES = 5
"""From an accepted read request to its data, in the unified buffer and in the accumulators."""

# Instruction fetch, the sequencer and the engines' queues.

FETCH_FIRST_REQUEST_CYCLES = 2
"""From the start of a run to instruction fetch's first read request."""
FETCH_WORD_CYCLES = 3
"""From a beat of code arriving to its first word being offered."""
FETCH_BURST_BEATS = 16
FETCH_AHEAD_BEATS = 64
"""Beats of code that instruction fetch may hold or have requested."""
SEQUENCER_CYCLES = 2
"""From a word reaching the sequencer to its dispatch to an engine's queue."""
BARRIER_CYCLES = 2
"""From the last earlier instruction retiring to a `sync`, `interrupt` or `halt` passing."""
QUEUE_WORD_CYCLES = 4
"""From a word entering an empty queue to its taking effect."""
QUEUE_WAIT_CYCLES = 3
"""What a wait word adds, counted from when its dependency is met."""
DONE_CYCLES = 4
"""From the sequencer reporting `halt` to the `done` status, if the bus is idle."""

# The scalar unit.

SCALAR_PASS_CYCLES = 2
"""From another unit's word reaching the scalar unit to its leaving."""
LABEL_CYCLES = 1
SCALAR_CYCLES = 2
"""Any `scalar` instruction but a multiplication."""
SCALAR_MULTIPLY_CYCLES = 3
BRANCH_CYCLES = 4
"""A branch, taken or not."""
READ_SCALAR_REQUEST_CYCLES = 2
"""From the start of a `read_scalar` to its buffer read request."""

# External memory: the AXI managers and the load and store engines.

READ_QUANTUM_BEATS = 16
"""A reader keeps its priority on a shared port until it has been granted this many beats."""
FIRST_BURST_CYCLES = 5
"""From the issue of a transfer to its first burst request."""
BURST_INTERVAL_CYCLES = 2
"""The least time between two burst requests."""
AXI_MANAGER_CYCLES = 1
"""Through an AXI manager, in either direction. A read request takes one more, for arbitration."""
READ_TURNAROUND_CYCLES = 4
"""From a beat arriving to the request that takes its place in flight being on the bus."""
DMA_RETIRE_CYCLES = 1
"""From memory's last response to the retirement of a transfer or a `read_weights`."""
STORE_FIRST_BEAT_CYCLES = 9
"""From a store's burst request to that burst's first beat."""
STORE_FIFO_BEATS = 16
"""Beats that the store engine may have read from the buffer and not yet sent."""
STRIPER_CYCLES = 2
"""With `memory_channels`, from the last channel's part of a beat or a response to the whole."""


def memory_cycles(config: Config) -> int:
    """The latency of external memory, as the memory port's managers see it."""
    return config.memory_latency_cycles + (STRIPER_CYCLES if config.memory_channels else 0)


def bursts_in_flight(config: Config) -> int:
    """The most bursts that await memory's response: enough to cover `reads_in_flight` cycles."""
    return max(2, config.reads_in_flight // BURST_INTERVAL_CYCLES)


def reads_to_cover_latency(config: Config) -> int:
    """The chip's `reads_in_flight` if they keep its ports busy, and else a number that would."""
    beats_per_cycle = max(
        config.port_rate / config.port_bytes,
        min(1, config.weight_bytes_per_cycle / config.weight_port_bytes),
    )
    needed = math.ceil((memory_cycles(config) + READ_TURNAROUND_CYCLES) * beats_per_cycle)
    return config.reads_in_flight if needed <= config.reads_in_flight else needed + -needed % 16


def uncovered_latency(config: Config) -> str | None:
    """Advice, if memory answers so late that a port runs out of reads in flight and stands idle."""
    if (needed := reads_to_cover_latency(config)) == config.reads_in_flight:
        return None
    return (
        f"reads_in_flight={config.reads_in_flight} does not cover the memory's latency of "
        f"{config.memory_latency_cycles} cycles, so the port will stand idle; "
        f"use --set reads_in_flight={min(needed, MAX_READS_IN_FLIGHT)}"
    )


def weight_burst_beats(config: Config) -> int:
    """The most beats in a burst of weights. It must fit in the FIFO beside an incomplete tile."""
    tile_beats = config.array_size * config.weight_pitch(1) // config.weight_port_bytes
    tiles = 1 << (config.weight_fifo_tiles // 2).bit_length() - 1 if config.long_bursts else 1
    return min(config.burst_beats, tiles * tile_beats)


# Weight fetch, the weight FIFO and the matrix engine.

WEIGHT_REQUEST_CYCLES = 3
"""What weight fetch adds to `FIRST_BURST_CYCLES`: its start, a skid buffer and the check that the
weight FIFO has room."""
OPEN_WEIGHT_READS = 8
"""How many `read_weights` can have started and still have rows that no product has taken."""
TILE_READY_CYCLES = 3
"""From a tile's last row reaching weight fetch to the decision to shift the tile into the array."""
MATRIX_SETUP_CYCLES = 3 + BUFFER_READ_CYCLES
"""From the matrix engine taking a tile to that tile's first row of activations at the array."""
TILE_SHIFT_CYCLES = MATRIX_SETUP_CYCLES
"""From the decision to shift a tile in to its first row of weights at the array. The two paths
are equally long, so that a tile cannot overtake the swap that frees its place."""
WEIGHT_ROW_CYCLES = 4
"""The end of `TILE_SHIFT_CYCLES`: from a row leaving the weight FIFO's RAM to the array."""
MIN_TILE_CYCLES = 2
"""The least time between two tiles, however small they are."""
PRODUCT_GAP_CYCLES = 4
"""Cycles in which no row enters the array, between two `matrix_multiply` instructions."""


UNPACK_CYCLES = 3
"""From the unpacker beginning a row to that row."""
UNPACK_START_CYCLES = UNPACK_CYCLES + 5
"""From a packed row arriving to the first row that waits for it."""
UNPACK_GAP_CYCLES = 4
"""Cycles in which the unpacker gives no row, between two instructions."""


def packed_fifo_rows(config: Config) -> int:
    """Packed rows that may have been requested and not yet unpacked: enough to cover memory's
    latency, with a burst on its way in and one on its way out."""
    row_beats = config.weight_pitch(1) // config.weight_port_bytes
    two_bursts = 2 * config.burst_beats
    return max(two_bursts, (config.reads_in_flight + two_bursts) // row_beats)


def array_cycles(size: int) -> int:
    """From a row of activations entering an array of `size` × `size` cells to its sums."""
    return 2 * size + 1


def matrix_retire_cycles(config: Config) -> int:
    """From the matrix engine starting on a product's last row to the product's retirement."""
    return MATRIX_SETUP_CYCLES + array_cycles(config.array_size) + 1


def tile_cycles(streamed_rows: float, height: int) -> float:
    """The array's time for a tile of `height` weight rows. The next tile shifts in, a row a cycle,
    while the rows of activations stream past this one, so the longer of the two decides."""
    return max(streamed_rows, height, MIN_TILE_CYCLES)


# The vector engine.

VECTOR_FIRST_READ_CYCLES = 5
"""From the issue of an `activate` to its first read request."""
VECTOR_FIRST_OPERAND_CYCLES = VECTOR_FIRST_READ_CYCLES + BUFFER_READ_CYCLES + 2
"""From the issue of an `activate` to its first operand at the lanes, unpacked in two stages."""
WRITEBACK_CYCLES = 2
"""From a result leaving the lanes to its write request. With `vector_overlap` it is one less."""
RESULTS_IN_FLIGHT = 32
"""Results whose operands may have been requested and that are not yet written. It exceeds the
pipeline's depth, so that the engine sustains one result a cycle."""
VECTOR_GAP_CYCLES = 7
"""With `vector_overlap`, the cycles without a read request between two instructions."""
VECTOR_DRAINING_INSTRUCTIONS = 3
"""With `vector_overlap`, how many earlier instructions may be unfinished when one starts."""
INTERLOCK_CYCLES = 2
"""From a write being accepted to the request of a read that waited for it."""


FLOAT_DETOUR_CYCLES = 2
"""What it takes to round a product as float32 does."""


def scale_cycles(float_rounding: bool, shortcuts: bool = False) -> int:
    """Through a lane's multiplier and rounding shifter. With `shortcuts`, `FLOAT_DETOUR_CYCLES` are
    not included, since only `Rounding.FLOAT` spends them."""
    if not float_rounding:
        return 6
    return 7 if shortcuts else 7 + FLOAT_DETOUR_CYCLES


def function_cycles(shortcuts: bool) -> int:
    """Through a lane's lookup table."""
    return 2 if shortcuts else 3


def lane_cycles(float_rounding: bool, shortcuts: bool = False) -> int:
    """From a lane loading its source operand to its result."""
    return 5 + scale_cycles(float_rounding, shortcuts) + function_cycles(shortcuts)


def _result_cycles(config: Config, rounds_as_float: bool) -> int:
    """From a lane loading its source operand to the result's write request."""
    if not config.vector_overlap:
        return lane_cycles(config.float_requantization) + WRITEBACK_CYCLES
    detour = FLOAT_DETOUR_CYCLES if rounds_as_float else 0
    return lane_cycles(config.float_requantization, shortcuts=True) + detour + WRITEBACK_CYCLES - 1


def vector_retire_cycles(config: Config, rounds_as_float: bool = False) -> int:
    """From issue to retirement, for an `activate` of one beat. Each further beat adds a cycle."""
    return VECTOR_FIRST_OPERAND_CYCLES + _result_cycles(config, rounds_as_float) + 1


def dependent_vector_cycles(config: Config, rounds_as_float: bool = False) -> int:
    """With `vector_overlap`, from an operand's read request to that of a read of its result."""
    return BUFFER_READ_CYCLES + 1 + _result_cycles(config, rounds_as_float) + INTERLOCK_CYCLES


# The links between chips.

MESSAGE_START_CYCLES = 2
"""From the issue of a `send` or a `receive` to its first word's access."""
SEND_WORD_CYCLES = BUFFER_READ_CYCLES + 2
"""From the send engine's read request for a word to offering that word to the link."""
SEND_FIFO_WORDS = 16
"""Words that the send engine may have read from the buffer and not yet handed to the link."""
TRANSMITTER_CYCLES = 2
"""From a word entering the transmitter to the wire."""
RECEIVER_CYCLES = 3
"""From the wire to the word being offered to the receive engine, its checksum verified."""
LINK_STATUS_CYCLES = 2
"""An estimate of what the two ends add to the wire's latency for an acknowledgement or a credit."""
LINK_UP_CYCLES = 3
"""An estimate of the time from the start of a run to a link's first status, which grants the first
credits. It is less if the host enables the links before it starts the chips."""
