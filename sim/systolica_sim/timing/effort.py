"""A bound on the timing model's own work, so that a huge program gets an error at once."""

import math
from collections.abc import Iterable

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Activate, MatrixMultiply, Message, ReadWeights, Transfer, geometry
from systolica_hdl.isa.links import link_words

from ..checker.dynamic import DynamicInstruction
from .contention import WINDOW_CYCLES
from .links import batch_words
from .vector import BATCH_RESULTS

MAX_EVENTS = 1 << 26
"""Words, bursts, tiles and batches of vectors, on all the chips that are estimated together."""


def event_count(instruction: DynamicInstruction, config: Config) -> float:
    """About how many events the simulation of `instruction` takes, from its operands alone."""
    work: float = 0
    match op := instruction.op:
        case Transfer():
            work = math.prod(op.counts) * math.ceil(
                op.size / config.port_bytes / config.burst_beats
            )
        case ReadWeights():
            work = geometry.weight_tiles(op, config)
            if not op.from_buffer:
                depth, runs = geometry.stored_rows(op)
                beats = depth * config.weight_pitch(op.operand_bytes) / config.weight_port_bytes
                work += runs * math.ceil(beats / config.burst_beats)
        case MatrixMultiply():
            work = geometry.weight_tiles(op, config)
        case Activate():
            batches_written = (
                geometry.result_vectors(op, config) * config.vector_parts / BATCH_RESULTS
            )
            work = max(batches_written, geometry.iterations(op, config) / WINDOW_CYCLES)
        case Message():
            work = math.ceil(link_words(op.size, config) / batch_words(config))
    return instruction.queue_words + work


def check_event_limit(counts: Iterable[float]) -> None:
    """Raise if the chips' event counts add up to more than `MAX_EVENTS`. It stops at the chip that
    exceeds the limit, since counting takes time too."""
    total = 0.0
    for chips, count in enumerate(counts, 1):
        if (total := total + count) > MAX_EVENTS:
            whose, fewer = ("program has", "")
            if chips > 1:
                whose, fewer = (f"programs of {chips} chips have", "fewer chips, ")
            raise SystolicaError(
                f"the {whose} {total:,.0f} words, bursts, tiles and batches of vectors, and the "
                f"timing model's limit is {MAX_EVENTS:,}; use {fewer}a smaller batch, shorter "
                "loops or a larger chip"
            )
