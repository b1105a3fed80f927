"""`activate`."""

import math
from collections.abc import Iterable
from functools import reduce

import numpy as np

from systolica_hdl.config import TABLE_ENTRIES, Config
from systolica_hdl.isa import (
    VECTOR_LOOPS,
    Activate,
    Arithmetic,
    Channels,
    Element,
    Function,
    Reduction,
    Space,
    Term,
    Vectors,
)
from systolica_hdl.isa.geometry import lane_groups

from . import floats
from .memory import Memory, blocks, signed
from .rounding import scale

_ELEMENTS = ("i1", "u1", "<i2", "<u2", "<i4", "<i4", "<i2")
_TERMS = [term for term in Term if term != Term.NONE]


def activate(op: Activate, memories: dict[Space, Memory], config: Config) -> None:
    for first, groups, lanes in lane_groups(op.width, config):
        _activate_groups(op, range(first, first + groups), lanes, memories, config)


def _activate_groups(
    op: Activate, groups: range, lanes: int, memories: dict[Space, Memory], config: Config
) -> None:
    """Run groups of equal width. Arrays have the axes (group, loops from the outermost, lane)."""

    def view(vectors: Vectors, reduced: int = 0) -> np.ndarray:
        loops = [*zip(op.counts, vectors.strides, strict=True), (len(groups), vectors.group_stride)]
        start = vectors.address + groups.start * vectors.group_stride
        start += sum((count - 1) * stride for count, stride in loops[:reduced])
        return memories[vectors.space].view(
            int(signed(start, config.address_bits)),
            loops[reduced:],
            1 if vectors.broadcast or vectors.space == Space.TABLE else lanes,
            _ELEMENTS[vectors.element] if vectors.space == Space.BUFFER else "<i4",
        )

    reduced = 0 if op.reduction == Reduction.NONE else op.reduced_loops
    source, result = view(op.source), view(op.result, reduced)
    second = view(op.second) if op.term != Term.NONE else None
    constants = {term: np.array(getattr(op, term.name.lower()), np.int64) for term in _TERMS}
    by_channel = _channel_terms(op, groups, lanes, memories[Space.BUFFER], config)
    table = memories[Space.TABLE].view(0, [(TABLE_ENTRIES, 1)], 1, "<i4")[:, 0]

    def evaluate(block: tuple[slice, ...]) -> np.ndarray:
        terms = constants | {term: values[block[0]] for term, values in by_channel.items()}
        if second is not None:
            terms[op.term] = _lanes(op.second, second[block])
        formula = _float_formula if op.arithmetic else _formula
        return _finished(op, formula(op, _lanes(op.source, source[block]), terms), table)

    kept = result.ndim - 1
    inner_shape, inner_axes = source.shape[kept:-1], tuple(range(kept, kept + reduced))
    combine = np.add if op.reduction == Reduction.SUM else np.maximum
    for outer in blocks(source.shape[:kept], lanes * math.prod(inner_shape)):
        parts = (evaluate(outer + inner) for inner in blocks(inner_shape, lanes))
        if not reduced:
            values = evaluate(outer)
        elif op.arithmetic:
            values = _float_reduction(op, parts, kept)
        else:
            values = reduce(combine, (combine.reduce(part, inner_axes) for part in parts))
        if _is_bfloat16(op.result):
            values = floats.narrowed(values)
        memories[op.result.space].assign(result[outer], values[..., : result.shape[-1]])


def _is_bfloat16(vectors: Vectors) -> bool:
    return vectors.space == Space.BUFFER and vectors.element == Element.BFLOAT16


def _lanes(vectors: Vectors, stored: np.ndarray) -> np.ndarray:
    return floats.widened(stored) if _is_bfloat16(vectors) else stored.astype(np.int64)


def _float_reduction(op: Activate, parts: Iterable[np.ndarray], kept: int) -> np.ndarray:
    """Turn by turn. A single turn's bits pass as they are."""

    def combine(total: np.ndarray, bits: np.ndarray) -> np.ndarray:
        how = floats.add if op.reduction == Reduction.SUM else floats.maximum
        return floats.to_bits(how(floats.from_bits(total), floats.from_bits(bits)))

    flat = (part.reshape(*part.shape[:kept], -1, part.shape[-1]) for part in parts)
    return reduce(combine, (turn for part in flat for turn in np.moveaxis(part, kept, 0)))


def _channel_terms(
    op: Activate, groups: range, lanes: int, buffer: Memory, config: Config
) -> dict[Term, np.ndarray]:
    if op.channels == Channels.NONE:
        return {}
    n = config.lanes
    size = op.channels.block_bytes(n)
    held = buffer.view(op.channel_address + groups.start * size, [(len(groups), size)], size)
    held = held.reshape(len(groups), *[1] * VECTOR_LOOPS, size)
    terms = {Term.BIAS: held[..., : 4 * n].view("<i4")}
    if op.channels == Channels.ALL:
        terms[Term.MULTIPLIER] = held[..., 4 * n : 8 * n].view("<i4")
        terms[Term.SHIFT] = held[..., 8 * n :]
    return {term: values[..., :lanes].astype(np.int64) for term, values in terms.items()}


def _formula(op: Activate, source: np.ndarray, terms: dict[Term, np.ndarray]) -> np.ndarray:
    biased = (source + terms[Term.BIAS]).astype(np.int32).astype(np.int64)
    scaled = scale(biased, terms[Term.MULTIPLIER], terms[Term.SHIFT] & 63, op.rounding)
    return np.minimum(np.maximum(scaled + terms[Term.OFFSET], terms[Term.LOW]), terms[Term.HIGH])


def _float_formula(op: Activate, source: np.ndarray, terms: dict[Term, np.ndarray]) -> np.ndarray:
    """Bits from bits, with the functions that only floats have."""
    bias, multiplier, _, offset, low, high = (floats.from_bits(terms[term]) for term in _TERMS)
    converts = op.arithmetic == Arithmetic.FROM_INTEGER
    value = source.astype(np.float32) if converts else floats.from_bits(source)
    value = floats.add(floats.multiply(floats.add(value, bias), multiplier), offset)
    if op.function in (Function.LESS, Function.EQUAL):
        chosen = value < low if op.function == Function.LESS else value == low
        return np.where(chosen, terms[Term.HIGH], 0)
    value = -floats.maximum(-floats.maximum(value, low), -high)
    finish = floats.to_integer if op.function == Function.TO_INTEGER else floats.to_bits
    return finish(value).astype(np.int64)


def _finished(op: Activate, value: np.ndarray, table: np.ndarray) -> np.ndarray:
    match op.function:
        case Function.LOOKUP:
            return table[value & 0xFF].astype(np.int64)
        case Function.LEADING_ZEROS:
            return 32 - np.frexp(value & 0xFFFF_FFFF)[1].astype(np.int64)
    return value
