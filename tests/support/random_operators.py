"""How to add each TFLite operator, with random options, to a model that is being drafted."""

import math
from collections import namedtuple

import numpy as np

from .tflite_writer import Model, Value, constant

SAME, VALID = 0, 1
TANH = 4
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
SIGNED = ("int8", "int8", "int16")
Maker = namedtuple("Maker", "make ranks types")
MAKERS = {}
KINDS = []
"""The makers' operators, in order."""


def maker(*kinds, ranks=(1, 2, 3, 4, 4), types=SIGNED):
    def register(make):
        MAKERS.update(dict.fromkeys(kinds, Maker(make, ranks, types)))
        KINDS[:] = sorted(MAKERS)
        return make

    return register


class Draft:
    """A growing model. `rms` estimates each activation's real size, which sets later scales so
    that results neither vanish nor saturate."""

    def __init__(self, rng, size):
        self.rng, self.size = rng, size
        self.model, self.values, self.rms = Model(), [], {}

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def channels(self):
        return self.pick([1, 3, 4, 8, 16, *(self.between(2, 2 * self.size) for _ in range(5))])

    def shape(self, rank):
        batch = [self.pick([1, 1, 1, 2, 3])] * (rank >= 4)
        middle = [self.between(1, self.size) for _ in range(rank - 1 - len(batch))]
        return (*batch, *middle, self.channels())

    def is_large(self, shape):
        return math.prod(shape) > 2 * self.size**3

    def elements(self, shape, type):
        if type in ("float32", "bool"):
            reals = self.rng.normal(0, 1, shape)
            return np.asarray(reals > 0 if type == "bool" else reals, type)
        limits = np.iinfo(type)
        return self.rng.integers(limits.min, limits.max, shape, type, endpoint=True)

    def activation(self, shape, type, rms):
        """A tensor whose range suits values of about `rms`."""
        steps = self.rng.uniform(30, 60) * (256 if type == "int16" else 1)
        zero = self.pick([0, -128, *(self.between(-40, 40) for _ in range(8))])
        zero = {"int8": zero, "uint8": zero + 128, "int16": 0}[type]
        return self.known(Value(tuple(shape), type, float(np.float32(rms / steps)), zero), rms)

    def like(self, x, shape):
        return self.known(Value(tuple(shape), x.type, x.scale, x.zero), self.rms[x])

    def known(self, value, rms):
        self.rms[value] = rms
        return value

    def fresh(self, shape, type, *, like=None, fixed=False):
        """A new input of the model or, if `fixed`, a constant."""
        x = self.like(like, shape) if like else self.activation(shape, type, self.rng.uniform(1, 3))
        limits = np.iinfo(type)
        centre = (limits.min + limits.max) / 2
        self.rms[x] = x.scale * math.hypot(2**limits.bits / 12**0.5, x.zero - centre)
        if fixed:
            x.data = self.elements(shape, type)
        else:
            self.model.inputs.append(x)
            self.values.append(x)
        return x

    def fused(self):
        return {"FusedActivationFunction": self.pick([0, 0, 0, 0, 1, 1, 3, 3, 2])}

    def axis(self, axis, rank):
        return axis - rank * self.chance(0.3)

    def add(self, kind, inputs, output, **options):
        self.model.add(kind, inputs, output, **options)
        self.values += self.model.operators[-1].outputs
        return output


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
