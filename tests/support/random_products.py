"""Makers of TFLite's convolutions, matrix products, recurrent layers and pools."""

import math

import numpy as np

from .random_operators import maker
from .tflite_writer import Value, constant

SAME, VALID = 0, 1
TANH = 4
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def _window(d, x, *, dilated):
    """A window's size, its options, and the output's batch, height and width."""
    padding = d.pick([SAME, SAME, VALID])
    size, options, pixels = [], {"Padding": padding}, [x.shape[0]]
    pointwise = dilated and d.chance(0.2)
    for axis, image in zip("HW", x.shape[1:3], strict=True):
        taps = 1 if pointwise else d.pick([1, 2, 3, 3, 3, 4, 5, 7, min(image, 12)])
        stride, gap = d.pick([1, 1, 1, 1, 2, 2, 3]), d.pick([1, 1, 1, 2, 3]) if dilated else 1
        if padding == VALID:
            taps = min(taps, (image - 1) // gap + 1)
        size.append(taps)
        pixels.append(math.ceil((image - (taps - 1) * gap * (padding == VALID)) / stride))
        options |= {f"Stride{axis}": stride} | ({f"Dilation{axis}Factor": gap} if dilated else {})
    return size, options, pixels


def _weighted(d, kind, x, shape, axis, terms, output_shape, **options):
    y = d.activation(output_shape, x.type, d.rng.uniform(1, 4))
    type, most = (
        ("int4", 7)
        if d.chance(0.1) and x.type == "int8" and kind != "TRANSPOSE_CONV"
        else ("int8", 127)
    )
    per_channel = d.chance(0.6) and (type == "int8" or kind != "FULLY_CONNECTED")
    scale = d.rms[y] / (d.rms[x] * most * (terms / 3) ** 0.5)
    scale *= d.rng.uniform(0.5, 1.5, shape[axis] if per_channel else None)
    weights = constant(d.rng.integers(-most - 1, most + 1, shape), type, scale=scale, axis=axis)
    bias_scale = x.scale * scale
    bias = d.rng.normal(0, 0.4, shape[axis]) * d.rms[y] / bias_scale
    wide = x.type == "int16" and (kind not in ("CONV_2D", "FULLY_CONNECTED") or d.chance(0.7))
    bias = constant(bias, "int64" if wide else "int32", scale=bias_scale)
    absent = [[], [None]] if kind == "FULLY_CONNECTED" else [[]]
    d.add(kind, [x, weights, *d.pick([[bias]] * 5 + absent)], y, **options, **d.fused())


def _terms(size, x):
    return min(size[0], x.shape[1]) * min(size[1], x.shape[2])


@maker("CONV_2D", ranks=[4])
def _conv(d, kind, x):
    size, options, pixels = _window(d, x, dilated=True)
    divisors = [n for n in range(1, x.shape[3] + 1) if x.shape[3] % n == 0]
    groups = d.pick(divisors) if d.chance(0.2) else 1
    channels, depth = groups * math.ceil(d.channels() / groups), x.shape[3] // groups
    terms = _terms(size, x) * depth
    _weighted(d, kind, x, (channels, *size, depth), 0, terms, (*pixels, channels), **options)


@maker("DEPTHWISE_CONV_2D", ranks=[4])
def _depthwise(d, kind, x):
    size, options, pixels = _window(d, x, dilated=True)
    options["DepthMultiplier"] = 1 if d.is_large(x.shape) else d.pick([1, 1, 1, 2, 3, 5])
    channels = x.shape[3] * options["DepthMultiplier"]
    _weighted(d, kind, x, (1, *size, channels), 3, _terms(size, x), (*pixels, channels), **options)


@maker("FULLY_CONNECTED")
def _fully_connected(d, kind, x):
    channels, keep = d.channels(), d.chance(0.4)
    depth = math.prod(x.shape[-1 if keep else d.between(0, len(x.shape) - 1) :])
    leading = x.shape[:-1] if keep else [math.prod(x.shape) // depth]
    _weighted(d, kind, x, (channels, depth), 0, depth, (*leading, channels), KeepNumDims=keep)


@maker("TRANSPOSE_CONV", ranks=[4])
def _transpose_conv(d, kind, x):
    padding = d.pick([SAME, VALID])
    size, pixels, options, terms = [], [], {"Padding": padding}, x.shape[3]
    for axis, image in zip("HW", x.shape[1:3], strict=True):
        taps = d.pick([1, 2, 2, 3, 3, 4, 5])
        stride = options[f"Stride{axis}"] = 1 if d.is_large(x.shape) else d.pick([1, 2, 2, 2, 3])
        least = (image - 1) * stride + (taps if padding == VALID else 1)
        size.append(taps)
        pixels.append(least + d.pick([0, stride - 1, stride - 1]))
        terms *= min(max(taps / stride, 1), image)
    channels = d.pick([1, 3, d.between(2, d.size)])
    shape = (x.shape[0], *pixels, channels)
    _weighted(d, kind, x, (channels, *size, x.shape[3]), 0, terms, shape, **options)
    inputs = d.model.operators[-1].inputs
    inputs[:2] = constant(shape), inputs[1], x


@maker("BATCH_MATMUL", ranks=[2, 3, 4])
def _batch_matmul(d, kind, x):
    """`x` may be either operand. The other is a new input or a constant."""
    is_left, adjoints = d.chance(0.7), [d.chance(0.3), d.chance(0.3)]
    depth = x.shape[-1 if is_left != adjoints[not is_left] else -2]
    stack = [d.pick([1, size if size > 1 else d.between(1, 2)]) for size in x.shape[:-2]]
    matrix = (depth, d.channels())[:: 1 if is_left != adjoints[is_left] else -1]
    other = d.fresh((*stack[d.between(0, len(stack)) :], *matrix), x.type, fixed=d.chance(0.4))
    a, b = (x, other) if is_left else (other, x)
    rows, columns = a.shape[-1 if adjoints[0] else -2], b.shape[-2 if adjoints[1] else -1]
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns)
    y = d.activation(shape, x.type, d.rms[a] * d.rms[b] * depth**0.6)
    d.add(kind, [a, b], y, AdjX=adjoints[0], AdjY=adjoints[1])


@maker(LSTM, ranks=[3])
def _lstm(d, kind, x):
    time_major = d.chance(0.4)
    if x.shape[not time_major] > 2 * d.size:  # each time step is compiled on its own
        return
    batch, units = x.shape[time_major], d.channels()
    y = d.activation((*x.shape[:2], units), x.type, 0.35)
    hidden = Value((batch, units), x.type, y.scale, y.zero, variable=True)
    cell_scale = 2.0 ** -d.pick([8, 10, 11, 11, 12, 12, 13, 15, 16]) * d.pick([1, 1, 1, 1.25])
    cell = Value((batch, units), "int16", cell_scale, variable=True)

    def gate_weights(depth, rms):
        # Some gates' sums pass ±8, where int16 saturates.
        scales = [d.pick([0.5, 1, 2, 6]) / (rms * 127 * (depth / 3) ** 0.5) for _ in range(4)]
        return [constant(d.elements((units, depth), "int8"), "int8", scale=s) for s in scales]

    weights = gate_weights(x.shape[2], d.rms[x]) + gate_weights(units, d.rms[y])
    scales = [x.scale * w.scale for w in weights[:4]]
    type = "int32" if x.type == "int8" else "int64"
    biases = [constant(d.rng.normal(0.5, 1, units) / scale, type, scale=scale) for scale in scales]
    inputs = [x, *weights, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    clip = d.pick([0, 0, 10, 10, 0.7, 1.3])
    d.add(kind, inputs, y, FusedActivationFunction=TANH, CellClip=clip, TimeMajor=time_major)


@maker("SVDF", ranks=[2], types=["int8"])
def _svdf(d, kind, x):
    (batch, depth), units, rank, memory = x.shape, d.channels(), d.between(1, 3), d.between(1, 9)
    filters, type = units * rank, d.pick(["int8", "int16"])
    state, y = (
        d.activation((batch, memory * filters), type, 1),
        d.activation((batch, units), "int8", 1),
    )
    state.variable = True

    def weights(width, type, terms, rms):
        scale = 1 / (rms * np.iinfo(type).max * (terms / 3) ** 0.5)
        # Narrow int16 weights keep the runtime's sums within 32 bits.
        cut = 32 if type == "int16" else 1
        return constant(d.elements((filters, width), type) // cut, type, scale=scale * cut)

    features, times = weights(depth, "int8", depth, d.rms[x]), weights(memory, type, rank, 1)
    scale = state.scale * times.scale
    bias = constant(d.rng.normal(0, 0.4, units) / scale, scale=scale)
    d.add(kind, [x, features, times, bias, state], y, Rank=rank, **d.fused())


@maker("AVERAGE_POOL_2D", "MAX_POOL_2D", ranks=[4])
def _pool(d, kind, x):
    size, options, pixels = _window(d, x, dilated=False)
    y = d.like(x, (*pixels, x.shape[3]))
    d.add(kind, [x], y, FilterHeight=size[0], FilterWidth=size[1], **options, **d.fused())
