"""How many events the timing model would follow, counted from the operands alone."""

import math
from collections.abc import Iterable

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Activate, MatrixMultiply, Message, ReadWeights, Transfer, geometry
from systolica_hdl.isa.latency import MAX_BURST_BEATS

from ..checker.steps import Step
from .contention import SLICE_CYCLES
from .links import batches
from .vector import BATCH_RESULTS

MAX_EVENTS = 1 << 26
"""Words, bursts, tiles and batches of vectors, on all the chips that are estimated together."""


def events_of(step: Step, config: Config) -> float:
    work: float = 0
    match op := step.op:
        case Transfer():
            work = math.prod(op.counts) * math.ceil(op.size / config.port_bytes / MAX_BURST_BEATS)
        case ReadWeights():
            work = geometry.weight_tiles(op, config)
            if not op.from_buffer:
                beats = op.depth * config.weight_pitch(op.operand_bytes) / config.weight_port_bytes
                work += op.runs * math.ceil(beats / MAX_BURST_BEATS)
        case MatrixMultiply():
            work = geometry.weight_tiles(op, config)
        case Activate():
            batches_written = geometry.result_vectors(op, config) / BATCH_RESULTS
            work = max(batches_written, geometry.iterations(op, config) / SLICE_CYCLES)
        case Message():
            work = len(batches(op, config))
    return step.words + work


def require_events(counts: Iterable[float]) -> None:
    """The counts are of one chip each. They are taken only until their sum is too large."""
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
