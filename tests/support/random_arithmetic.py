"""Makers of TFLite's sums, binary arithmetic, requantization and activations."""

import math

import numpy as np

from .random_operators import SIGNED, maker
from .tflite_writer import Value, constant


@maker("REDUCE_MAX", types=["int8"])
@maker("MEAN", "SUM")
def _reduce(d, kind, x):
    rank = len(x.shape)
    keep = rank == 1 or d.chance(0.5)
    axes = d.rng.permutation(rank)[: d.between(1, rank - (not keep))].tolist()
    axes = [1, 2] if rank == 4 and d.chance(0.4) else axes
    shape = [1 if i in axes else size for i, size in enumerate(x.shape) if keep or i not in axes]
    count = math.prod(x.shape) // math.prod(shape)
    y = d.activation(shape, x.type, d.rms[x] * count ** (0.85 if kind == "SUM" else -0.15))
    y = d.like(x, shape) if kind == "REDUCE_MAX" or (kind == "MEAN" and d.chance(0.3)) else y
    d.add(kind, [x, constant([d.axis(axis, rank) for axis in axes])], y, KeepDims=keep)


def _broadcasts(shape, onto):
    pairs = zip(shape[::-1], onto[::-1], strict=False)
    return len(shape) <= len(onto) and all(a in (1, b) for a, b in pairs)


@maker("ADD", "SUB", "MUL")
def _binary(d, kind, x):
    earlier = [v for v in d.values if v.type == x.type and _broadcasts(v.shape, x.shape)]
    if kind == "SUB" or d.chance(0.85):
        earlier.remove(x)
    if earlier and d.chance(0.8):
        other = d.pick(earlier)
    else:
        shape = x.shape
        if d.chance(0.6):  # either operand may be the one that is stretched
            sizes = [d.pick([1, size if size > 1 else d.between(1, 3)]) for size in shape]
            shape = tuple(sizes[d.between(0, len(shape)) :])
        like = x if d.chance(0.15) else None
        other = d.fresh(shape, x.type, like=like, fixed=not shape or d.chance(0.5))
    rms = d.rms[x] * d.rms[other] if kind == "MUL" else math.hypot(d.rms[x], d.rms[other])
    y = d.activation(np.broadcast_shapes(x.shape, other.shape), x.type, rms)
    d.add(kind, d.pick([[x, other], [other, x]]), y, **d.fused())


@maker("QUANTIZE", types=["int8", "uint8", "int16"])
def _quantize(d, kind, x):
    targets = {"int8": ["int8", "uint8", "int16"], "uint8": ["int8"], "int16": SIGNED}
    y = d.activation(x.shape, d.pick(targets[x.type]), d.rms[x])
    if {x.type, y.type} == {"int8", "uint8"} and d.chance(0.5):
        y.scale, y.zero = x.scale, x.zero + (128 if y.type == "uint8" else -128)
    d.add(kind, [x], y)


@maker("SOFTMAX", types=["int8"])
def _softmax(d, kind, x):
    if x.shape[-1] >= 512:  # the runtime can shift by more than 31 bits there, and aborts
        return
    wide = d.chance(0.3) and not d.model.operators  # no operator takes this zero point in int16
    y = Value(x.shape, "int16", 2**-16, -32768) if wide else Value(x.shape, "int8", 2**-8, -128)
    beta = d.pick([1, 1, 0.3, 2, 7]) * (1 if 0.5 < d.rms[x] < 5 else 2 / d.rms[x])
    d.add(kind, [x], d.known(y, 1 / x.shape[-1] ** 0.6), Beta=beta)
    if wide:
        d.values.remove(y)


@maker("LOGISTIC", "TANH")
def _sigmoid(d, kind, x):
    if x.type == "int16" and x.scale > 1:
        return
    scale, zero = (2**-15, 0) if x.type == "int16" else (2**-7, 0)
    scale, zero = (2**-8, -128) if (kind, x.type) == ("LOGISTIC", "int8") else (scale, zero)
    d.add(kind, [x], d.known(Value(x.shape, x.type, scale, zero), 0.6))


@maker("HARD_SWISH", types=["int8"])
@maker("RELU", "RELU6", "LEAKY_RELU")
def _rectifier(d, kind, x):
    y = d.like(x, x.shape) if kind == "RELU6" else d.activation(x.shape, x.type, 0.7 * d.rms[x])
    options = {"Alpha": d.pick([0.01, 0.2, 0.3, 1.5, -0.5])} if kind == "LEAKY_RELU" else {}
    d.add(kind, [x], y, **options)
