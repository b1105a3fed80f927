"""Makers of TFLite's functions of each element, comparisons and further reductions.

`FORMS` makes each in every type that a runtime has. Those that TFLite Micro has in int8 or int16
are also in `MAKERS`, and so in the random networks.
"""

import math
from collections import namedtuple

import numpy as np
import tflite

from .random_operators import maker
from .tflite_writer import Value, constant

Form = namedtuple("Form", "make types")
FORMS = {}
QUANTIZED = ("int8", "uint8", "int16")
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_ANY = "int8 uint8 int16 int32 int64 float32"


def form(kinds, types, in_networks=""):
    def register(make):
        FORMS.update(dict.fromkeys(kinds.split(), Form(make, types.split())))
        if in_networks:
            maker(*kinds.split(), types=in_networks.split())(make)
        return make

    return register


def result(d, shape, type, rms=1):
    if type in QUANTIZED:
        return d.activation(shape, type, rms)
    return d.known(Value(tuple(shape), type), rms)


def like(d, x, shape):
    return d.like(x, shape) if x.type in QUANTIZED else result(d, shape, x.type, d.rms[x])


def plain_elements(d, shape, type):
    """Integers are small, so that they tie at times and nothing overflows."""
    if type in ("int32", "int64"):
        return d.rng.integers(-30, 30, shape, type)
    return d.elements(shape, type)


def fresh(d, shape, type, *, like=None, fixed=False):
    if type in QUANTIZED:
        return d.fresh(shape, type, like=like, fixed=fixed)
    x = result(d, shape, type)
    if fixed:
        x.data = np.asarray(plain_elements(d, shape, type))
    else:
        d.model.inputs.append(x)
    return x


def partner(d, x, type=None, *, like=None):
    """An operand that broadcasts to `x`: an earlier tensor, a new input or a constant."""
    type = type or x.type
    earlier = [v for v in d.values if (v.type, v.shape) == (type, x.shape) and v is not x]
    if earlier and not like and d.chance(0.7):
        return d.pick(earlier)
    shape = x.shape
    if d.chance(0.6):
        shape = tuple(d.pick([1, size, size]) for size in shape[d.between(0, len(shape)) :])
    return fresh(d, shape, type, like=like, fixed=not shape or d.chance(0.4))


def inner(d, kind, inputs, output, **options):
    """An operator whose result only its maker reads."""
    return d.model.add(kind, inputs, output, **options)


def _at_least(d, x, steps):
    """`x` from so many steps, or for floats quarters, above zero."""
    least = steps / 4 if x.type == "float32" else min(x.zero + steps, np.iinfo(x.type).max)
    bound = constant([least], x.type, scale=x.scale, zero=x.zero)
    return inner(d, "MAXIMUM", [x, bound], like(d, x, x.shape))


def _nonzero(d, x):
    """A divisor for `x`, of either sign."""
    other = partner(d, x)
    if other.data is None:
        return _at_least(d, other, 1)
    other.data = np.where(other.data == other.zero, other.zero + 1, other.data).astype(x.type)
    return other


@form("ABS", "int8 int16 int32 float32", "int8 int16")
@form("ELU", "int8 float32", "int8")
@form("NEG", "int8 int16 int32 int64 float32")
@form("EXP", "int8 int16 float32")
@form("GELU", "int8 uint8 int16 float32")
@form("RELU_N1_TO_1 RELU_0_TO_1", "int8 uint8 float32")
@form("SIGN", "int32 float32")
@form("CEIL FLOOR ROUND SIN COS SQUARE", "float32")
@form("LOGICAL_NOT", "bool")
def _function(d, kind, x):
    options = {"Approximate": d.chance(0.5)} if kind == "GELU" else {}
    d.add(kind, [x], result(d, x.shape, x.type, d.rms[x]), **options)


@form("RSQRT", "int8 int16 float32", "int8 int16")
@form("SQRT LOG", "int8 int16 float32")
def _of_positives(d, kind, x):
    rms = d.rms[x] ** (-0.5 if kind == "RSQRT" else 0.5)
    d.add(kind, [_at_least(d, x, x.type == "float32")], result(d, x.shape, x.type, rms))


@form("PRELU", "int8 uint8 int16 float32", "int8 int16")
def _prelu(d, kind, x):
    slopes = partner(d, x, "int8" if x.type == "int16" else x.type)
    d.add(kind, [x, slopes], result(d, x.shape, x.type, d.rms[x] * max(1, d.rms[slopes])))


@form("MAXIMUM MINIMUM", _ANY, "int8 int16")
@form("LOGICAL_AND LOGICAL_OR", "bool")
def _extreme(d, kind, x):
    other = partner(d, x, like=x if d.chance(0.7) else None)
    d.add(kind, d.pick([[x, other], [other, x]]), like(d, x, x.shape))


@form("SQUARED_DIFFERENCE", "int8 int16 int32 float32", "int8 int16")
def _squared_difference(d, kind, x):
    other = partner(d, x)
    y = result(d, x.shape, x.type, d.rms[x] ** 2 + d.rms[other] ** 2)
    d.add(kind, d.pick([[x, other], [other, x]]), y)


@form("DIV", "int8 uint8 int16 int32 float32", "int8")
def _divide(d, kind, x):
    other = _nonzero(d, x)
    y = result(d, x.shape, x.type, 2 * d.rms[x] / d.rms[other])
    d.add(kind, [x, other], y, **d.fused())


@form("FLOOR_DIV FLOOR_MOD", "int8 int16 int32 float32")
def _floor_divide(d, kind, x):
    other = partner(d, x)
    other.zero = 0  # the stored integers are divided
    if other.data is None:
        other = _at_least(d, other, 1)
    else:
        other.data = np.where(np.isin(other.data, (0, -1)), 3, other.data).astype(x.type)
    d.add(kind, [x, other], like(d, x, x.shape))


@form("POW", "int32 float32")
def _power(d, kind, x):
    if x.type == "float32":
        d.add(kind, [_at_least(d, x, 1), partner(d, x)], like(d, x, x.shape))
    else:
        d.add(kind, [x, constant(d.rng.integers(1, 6, x.shape[-1]))], like(d, x, x.shape))


@form("ADD_N", "int8 int32 float32", "int8")
def _add_n(d, kind, x):
    others = [
        fresh(d, x.shape, x.type, like=x, fixed=d.chance(0.3)) for _ in range(d.between(1, 3))
    ]
    d.add(kind, [x, *others], result(d, x.shape, x.type, 2 * d.rms[others[0]]))


@form("CUMSUM", "int8 int32 int64 float32", "int8")
def _cumsum(d, kind, x):
    axis = d.between(0, len(x.shape) - 1)
    y = result(d, x.shape, x.type, d.rms[x] * x.shape[axis] ** 0.8)
    along = constant(d.axis(axis, len(x.shape)))
    d.add(kind, [x, along], y, Exclusive=d.chance(0.5), Reverse=d.chance(0.5))


def _condition(d, kind, x):
    other = partner(d, x, like=x if "EQUAL" in kind and d.chance(0.5) else None)
    if (other.scale or 0) >= 1:  # the runtimes abort
        other = partner(d, x, like=x)
    return inner(d, kind, d.pick([[x, other], [other, x]]), result(d, x.shape, "bool"))


@form("EQUAL NOT_EQUAL", f"{_ANY} bool")
@form("LESS LESS_EQUAL GREATER GREATER_EQUAL", _ANY)
def _compare(d, kind, x):
    _condition(d, kind, x)


@maker(*COMPARISONS, "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "REDUCE_ALL", types=["int8"])
def _decide(d, kind, x):
    """Booleans, and a choice by them, which leads back to a type that other operators take."""
    if x.scale >= 1:
        return
    condition = _condition(d, kind if kind in COMPARISONS else d.pick(COMPARISONS), x)
    if kind == "REDUCE_ALL":
        condition = inner(
            d, kind, [condition, constant([0])], Value((1, *x.shape[1:]), "bool"), KeepDims=True
        )
    elif kind not in COMPARISONS:
        others = [] if kind == "LOGICAL_NOT" else [_condition(d, d.pick(COMPARISONS), x)]
        condition = inner(d, kind, [condition, *others], Value(x.shape, "bool"))
    d.add("SELECT_V2", [condition, x, partner(d, x, like=x)], like(d, x, x.shape))


@form("SELECT_V2 SELECT", f"{_ANY} bool")
def _select(d, kind, x):
    if kind == "SELECT":
        condition = fresh(d, d.pick([x.shape, x.shape[:1]]), "bool")
        other = fresh(d, x.shape, x.type, like=x)
    else:
        condition, other = partner(d, x, "bool"), partner(d, x, like=x)
    d.add(kind, [condition, *d.pick([[x, other], [other, x]])], like(d, x, x.shape))


@form("CAST", f"{_ANY} bool")
def _cast(d, kind, x):
    unsigned = [] if x.type == "float32" else ["uint8"]  # C does not define it for negative floats
    to = d.pick(["int8", "int16", "int32", "int64", "float32", "bool", *unsigned])
    d.add(kind, [x], result(d, x.shape, to))


@form("ARG_MAX ARG_MIN", "int8 uint8 int32 float32 bool")
def _index(d, kind, x, types=("int32", "int64")):
    axis, type = d.between(0, len(x.shape) - 1), d.pick(types)
    y = Value(x.shape[:axis] + x.shape[axis + 1 :], type)
    along = constant(d.axis(axis, len(x.shape)))
    return inner(d, kind, [x, along], y, OutputType=getattr(tflite.TensorType, type.upper()))


@maker("ARG_MAX", "ARG_MIN", ranks=[2, 3, 4], types=["int8"])
def _index_as_bytes(d, kind, x):
    indices = _index(d, kind, x, ["int32"])
    d.add("CAST", [indices], d.known(Value(indices.shape, "int8", 0.25), 1))


@form("REDUCE_MIN", f"{_ANY} bool", "int8")
@form("REDUCE_MAX", f"{_ANY} bool")
@form("REDUCE_ANY REDUCE_ALL", "bool")
@form("REDUCE_PROD", "int8 int16 int32 int64 float32")
@form("SUM MEAN", "int32 int64 float32")
def _reduce(d, kind, x):
    rank = len(x.shape)
    keep = rank == 1 or d.chance(0.5)
    axes = d.rng.permutation(rank)[: d.between(1, rank - (not keep))].tolist()
    if kind == "REDUCE_PROD":  # of few factors, or it would overflow
        while math.prod(x.shape[axis] for axis in axes) > 6:
            axes.pop()
    shape = [1 if i in axes else size for i, size in enumerate(x.shape) if keep or i not in axes]
    y = like(d, x, shape)
    if kind == "REDUCE_PROD":
        y = result(d, shape, x.type, d.rms[x] ** math.prod(x.shape[axis] for axis in axes))
    d.add(kind, [x, constant([d.axis(axis, rank) for axis in axes])], y, KeepDims=keep)


@form("L2_NORMALIZATION LOG_SOFTMAX", "int8 uint8 float32", "int8")
@form("SOFTMAX", "int16")
def _normalize(d, kind, x):
    scale, zero, rms, options = {
        "L2_NORMALIZATION": (2**-7, 0, x.shape[-1] ** -0.5, {"FusedActivationFunction": 0}),
        "LOG_SOFTMAX": (2**-4, 127, 5, {}),
        "SOFTMAX": (2**-15, 0, 0.3, {"Beta": d.pick([1, 1, 0.3, 2])}),
    }[kind]
    y = Value(x.shape, x.type)
    if x.type != "float32":
        y.scale, y.zero = scale, zero + 128 * (x.type == "uint8")
    d.add(kind, [x], d.known(y, rms), **options)
