"""The golden model of `activate`. Lanes hold integers, and floats as their bits."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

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
    Rounding,
    Space,
    Term,
    Vectors,
)
from systolica_hdl.isa.geometry import lane_groups, reduced_loops
from systolica_hdl.isa.words import wrapped

from . import floats
from .memory import Memory, blocks
from .rounding import scale

_STORAGE_TYPES = {
    Element.INT8: "i1",
    Element.UINT8: "u1",
    Element.INT16: "<i2",
    Element.UINT16: "<u2",
    Element.INT32: "<i4",
    Element.FLOAT32: "<i4",
    Element.BFLOAT16: "<i2",
}
"""The numpy type of each element in the buffer. Floats move as the integers of their bits."""
_TERMS = [term for term in Term if term != Term.NONE]
_NEUTRAL = {
    bool(op.arithmetic): {term: getattr(op, term.name.lower()) for term in _TERMS}
    for op in (Activate(), Activate.of_floats())
}
"""The value of each term that changes nothing, for integers and for floats."""
_FLOAT_STAGES = (
    (Term.BIAS, floats.add),
    (Term.MULTIPLIER, floats.multiply),
    (Term.OFFSET, floats.add),
)
_Terms = dict[Term, Any]
"""The terms that may change something. Most instructions have one or two."""


def activate(op: Activate, memories: dict[Space, Memory], config: Config) -> None:
    for first, groups, lanes in lane_groups(op.width, config):
        _activate_groups(op, range(first, first + groups), lanes, memories, config)


def _activate_groups(
    op: Activate, groups: range, lanes: int, memories: dict[Space, Memory], config: Config
) -> None:
    """Run lane groups that each use `lanes` lanes. Arrays have the axes group, then the loops from
    the outermost, then lane."""

    def view(vectors: Vectors, reduced: int = 0) -> np.ndarray:
        loops = [*zip(op.counts, vectors.strides, strict=True), (len(groups), vectors.group_stride)]
        start = vectors.address + groups.start * vectors.group_stride
        start += sum((count - 1) * stride for count, stride in loops[:reduced])
        return memories[vectors.space].view(
            wrapped(start, config.address_bits),
            loops[reduced:],
            1 if vectors.broadcast or vectors.space == Space.TABLE else lanes,
            _STORAGE_TYPES[vectors.element] if vectors.space == Space.BUFFER else "<i4",
        )

    reduced = reduced_loops(op)
    source, result = view(op.source), view(op.result, reduced)
    second = view(op.second) if op.term != Term.NONE else None
    given = (op.bias, op.multiplier, op.shift, op.offset, op.low, op.high)
    neutral = _NEUTRAL[bool(op.arithmetic)].items()
    constants = {term: x for (term, same), x in zip(neutral, given, strict=True) if x != same}
    if not op.arithmetic and op.rounding == Rounding.FLOAT:  # it rounds even a product with 1
        constants[Term.SHIFT] = op.shift
    by_channel = _channel_terms(op, groups, lanes, memories[Space.BUFFER], config)

    def evaluate(block: tuple[slice, ...]) -> np.ndarray:
        group_block = block[0]
        terms = constants | {term: values[group_block] for term, values in by_channel.items()}
        if second is not None:
            terms[op.term] = _lane_values(op.second, second[block])
        formula = _float_formula if op.arithmetic else _integer_formula
        value = formula(op, _lane_values(op.source, source[block]), terms)
        return _apply_function(op, value, memories[Space.TABLE])

    outer_axes = result.ndim - 1
    inner_shape, inner_axes = (
        source.shape[outer_axes:-1],
        tuple(range(outer_axes, outer_axes + reduced)),
    )
    combine = np.add if op.reduction == Reduction.SUM else np.maximum
    for outer in blocks(source.shape[:outer_axes], lanes * math.prod(inner_shape)):
        parts = (evaluate(outer + inner) for inner in blocks(inner_shape, lanes))
        if not reduced:
            values = evaluate(outer)
        elif op.arithmetic:
            values = _float_reduction(op, parts, outer_axes)
        else:
            values = reduce(combine, (combine.reduce(part, inner_axes) for part in parts))
        if _is_bfloat16(op.result):
            values = floats.round_to_bfloat16(values)
        memories[op.result.space].assign(result[outer], values[..., : result.shape[-1]])


def _is_bfloat16(vectors: Vectors) -> bool:
    return vectors.space == Space.BUFFER and vectors.element == Element.BFLOAT16


def _lane_values(vectors: Vectors, stored: np.ndarray) -> np.ndarray:
    """An operand's stored elements, as the lanes hold them."""
    return floats.widen_bfloat16(stored) if _is_bfloat16(vectors) else stored.astype(np.int32)


def _float_reduction(op: Activate, parts: Iterable[np.ndarray], outer_axes: int) -> np.ndarray:
    """Reduce in the order of the iterations. The result of a single iteration keeps its bits."""
    running = floats.running_sum if op.reduction == Reduction.SUM else floats.running_maximum
    total: list[np.ndarray] = []
    for part in parts:
        bits = part.reshape(*part.shape[:outer_axes], -1, part.shape[-1])
        bits = np.concatenate([*total, bits], outer_axes) if total else bits
        if bits.shape[outer_axes] > 1:
            bits = floats.to_bits(running(floats.from_bits(bits), outer_axes))[..., None, :]
        total = [bits]
    return total[0][..., 0, :]


def _channel_terms(
    op: Activate, groups: range, lanes: int, buffer: Memory, config: Config
) -> dict[Term, np.ndarray]:
    """The per-channel terms of these groups, shaped to broadcast over the loops."""
    if op.channels == Channels.NONE:
        return {}
    n = config.lanes
    size = op.block.size(n)
    channel_blocks = buffer.view(
        op.channel_address + groups.start * size, [(len(groups), size)], size
    )
    channel_blocks = channel_blocks.reshape(len(groups), *[1] * VECTOR_LOOPS, size)
    bias_bytes = op.block.term_bytes[0]
    biases, scales = channel_blocks[..., : bias_bytes * n], channel_blocks[..., bias_bytes * n :]
    terms = {Term.BIAS: biases.view(f"<i{bias_bytes}")}
    if op.channels == Channels.ALL:
        terms[Term.MULTIPLIER] = scales[..., : 4 * n].view("<i4")
        terms[Term.SHIFT] = scales[..., 4 * n :]
    return {term: values[..., :lanes] for term, values in terms.items()}


def _integer_formula(op: Activate, source: np.ndarray, terms: _Terms) -> np.ndarray:
    """The formula up to its clamp."""
    if not terms:
        return source
    bias, multiplier, shift, offset, low, high = (
        np.asarray(terms.get(term, _NEUTRAL[False][term]), np.int64) for term in _TERMS
    )
    biased = (source + bias).astype(np.int32).astype(np.int64)
    scaled = scale(biased, multiplier, shift & 63, op.rounding)
    return np.minimum(np.maximum(scaled + offset, low), high)


def _float_formula(op: Activate, source: np.ndarray, terms: _Terms) -> np.ndarray:
    """The formula up to its clamp, and the functions that only floats have."""
    converts = op.arithmetic == Arithmetic.FROM_INTEGER
    value = source.astype(np.float32) if converts else floats.from_bits(source)
    for term, combine in _FLOAT_STAGES:
        if term in terms:
            value = combine(value, floats.from_bits(terms[term]))
    low, high = (terms.get(term, _NEUTRAL[True][term]) for term in (Term.LOW, Term.HIGH))
    if op.function in (Function.LESS, Function.EQUAL):
        compare = np.less if op.function == Function.LESS else np.equal
        return np.where(compare(value, floats.from_bits(low)), high, 0)
    if Term.LOW in terms:
        value = floats.maximum(value, floats.from_bits(low))
    if Term.HIGH in terms:
        value = -floats.maximum(-value, -floats.from_bits(high))
    return (floats.to_integer if op.function == Function.TO_INTEGER else floats.to_bits)(value)


def _apply_function(op: Activate, value: np.ndarray, table: Memory) -> np.ndarray:
    """The formula's last step, for the functions that integers have too."""
    match op.function:
        case Function.LOOKUP:
            return table.view(0, [(TABLE_ENTRIES, 1)], 1, "<i4")[value & 0xFF, 0]
        case Function.LEADING_ZEROS:
            return 32 - np.frexp(value.astype(np.uint32))[1].astype(np.int64)
    return value
