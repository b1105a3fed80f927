"""Makers of TFLite's operators that reshape, pad, join and cut tensors."""

import math

import numpy as np

from .random_operators import maker
from .tflite_writer import constant


@maker("RESHAPE")
def _reshape(d, kind, x):
    shape, rest = [], math.prod(x.shape)
    for _ in range(d.pick([0, 1, 2, 3, 3, 3])):
        shape.insert(0, d.pick([n for n in range(1, min(rest, 40) + 1) if rest % n == 0]))
        rest //= shape[0]
    shape = [1, rest * shape[0], *shape[1:]] if len(shape) == 3 else [rest, *shape]
    d.add(kind, [x, constant(shape)], d.like(x, shape))


@maker("SQUEEZE", ranks=[2, 3, 4])
def _squeeze(d, kind, x):
    if shape := [size for size in x.shape if size > 1]:
        d.add(kind, [x], d.like(x, shape))
    else:
        _reshape(d, "RESHAPE", x)


@maker("EXPAND_DIMS", ranks=[1, 2, 3])
def _expand_dims(d, kind, x):
    axis = d.between(0, len(x.shape))
    d.add(kind, [x, constant([axis])], d.like(x, (*x.shape[:axis], 1, *x.shape[axis:])))


@maker("TRANSPOSE", ranks=[2, 3, 4, 4])
def _transpose(d, kind, x):
    order = d.rng.permutation(len(x.shape))
    d.add(kind, [x, constant(order)], d.like(x, [x.shape[axis] for axis in order]))


@maker("SPACE_TO_DEPTH", ranks=[4], types=["int8"])
def _space_to_depth(d, kind, x):
    batch, height, width, channels = x.shape
    block = max(n for n in (1, 2, 3) if height % n == width % n == 0)
    shape = (batch, height // block, width // block, block * block * channels)
    d.add(kind, [x], d.like(x, shape), BlockSize=block)


@maker("PAD", "PADV2")
def _pad(d, kind, x):
    amounts = d.rng.choice([0, 0, 1, 1, 2, 3], (len(x.shape), 2))
    if len(x.shape) == 4 and (d.is_large(x.shape) or d.chance(0.6)):
        amounts[[0, 3]] = 0
    value = [d.fresh((1,), x.type, like=x, fixed=True)] if kind == "PADV2" else []
    d.add(kind, [x, constant(amounts), *value], d.like(x, (x.shape + amounts.sum(1)).tolist()))


def _companion(d, x, shape):
    """A tensor that can be joined to `x`: an earlier one, a new input or a constant."""
    earlier = [v for v in d.values if v.shape == shape and v.type == x.type]
    if not earlier or d.chance(0.2):
        return d.fresh(shape, x.type, like=x, fixed=d.chance(0.4))
    other = d.pick(earlier)
    same = (other.scale, other.zero) == (x.scale, x.zero)
    return other if same else d.add("QUANTIZE", [other], d.like(x, shape))


@maker("CONCATENATION")
def _concatenation(d, kind, x):
    rank = len(x.shape)
    axis, parts = d.pick([rank - 1, d.between(0, rank - 1)]), [x]
    for _ in range(1 if d.is_large(x.shape) else d.between(1, 3)):
        size = d.pick([x.shape[axis], d.between(1, min(9, 2 * x.shape[axis]))])
        other = _companion(d, x, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
        parts.insert(d.between(0, len(parts)), other)
    shape = (*x.shape[:axis], sum(part.shape[axis] for part in parts), *x.shape[axis + 1 :])
    d.add(kind, parts, d.like(x, shape), Axis=d.axis(axis, rank))


@maker("PACK", ranks=[1, 2, 3])
def _pack(d, kind, x):
    parts = [x] + [_companion(d, x, x.shape) for _ in range(d.between(0, 2))]
    axis = d.between(0, len(x.shape))
    y = d.like(x, (*x.shape[:axis], len(parts), *x.shape[axis:]))
    d.add(kind, parts, y, ValuesCount=len(parts), Axis=d.axis(axis, len(y.shape)))


@maker("UNPACK", ranks=[2, 3, 4])
def _unpack(d, kind, x):
    axis = int(np.argmin(x.shape))
    outputs = [d.like(x, x.shape[:axis] + x.shape[axis + 1 :]) for _ in range(x.shape[axis])]
    d.add(kind, [x], outputs, Num=len(outputs), Axis=d.axis(axis, len(x.shape)))


@maker("SPLIT", "SPLIT_V")
def _split(d, kind, x):
    axis = d.between(0, len(x.shape) - 1)
    whole = x.shape[axis]
    count = d.pick(
        [n for n in (1, 2, 2, 3, 4) if (whole % n == 0 if kind == "SPLIT" else n <= whole)]
    )
    cuts = np.sort(d.rng.permutation(whole - 1)[: count - 1] + 1)
    sizes = [whole // count] * count if kind == "SPLIT" else np.diff([0, *cuts, whole]).tolist()
    outputs = [d.like(x, (*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes]
    along = constant(d.axis(axis, len(x.shape)))
    inputs = [along, x] if kind == "SPLIT" else [x, constant(sizes), along]
    d.add(kind, inputs, outputs, NumSplits=count)


@maker("SLICE")
def _slice(d, kind, x):
    starts = [d.between(0, size // 2) for size in x.shape]
    rests = [size - start for size, start in zip(x.shape, starts, strict=True)]
    shape = [d.pick([rest, d.between(1, rest)]) for rest in rests]
    sizes = [d.pick([-1, n]) if n == rest else n for n, rest in zip(shape, rests, strict=True)]
    d.add(kind, [x, constant(starts), constant(sizes)], d.like(x, shape))


@maker("STRIDED_SLICE")
def _strided_slice(d, kind, x):
    bounds, shape = [], []
    masks = {"BeginMask": 0, "EndMask": 0, "ShrinkAxisMask": 0}
    for axis, size in enumerate(x.shape):
        low, high = d.between(0, size // 3), d.between(size - 1 - size // 3, size - 1)
        step = d.pick([1, 1, 1, 2, 3, -1, -2])
        start, stop = (low, high + 1) if step > 0 else (high, low - 1 - size)
        start -= size * d.chance(0.3)
        if axis < len(x.shape) - 1 and d.chance(0.15):
            masks["ShrinkAxisMask"] |= 1 << axis
            bounds.append((start, start + 1, 1))
            continue
        bounds.append((start, stop, step))
        from_start, to_end = d.chance(0.3), d.chance(0.3)
        masks["BeginMask"] |= from_start << axis
        masks["EndMask"] |= to_end << axis
        shape.append(
            len(range(size)[None if from_start else start : None if to_end else stop : step])
        )
    d.add(kind, [x, *map(constant, np.transpose(bounds))], d.like(x, shape), **masks)
