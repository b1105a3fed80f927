"""Blocks for random networks of ONNX's float functions, remainders, triangles and reductions.

They keep a tensor's rank, and its values near 1. None is steep or jumps at a value that an earlier
approximation could have moved, so `DECIDING` blocks come first.
"""

import numpy as np
from onnx import TensorProto

from tests.support.onnx_networks import Network


def any_axis(net, x):
    rank = len(net.input_shape)
    return int(net.rng.integers(-rank, rank))


def function(kind, *attributes):
    def block(net, x):
        return net.add(kind, x, **{name: net.rng.uniform(0.3, 1.2) for name in attributes})

    return block


def bounded(kind, low, high):
    return lambda net, x: net.add(kind, net.add("Clip", x, low, high))


def reduction(kind):
    def block(net, x):
        axes = sorted({any_axis(net, x) % len(net.input_shape) for _ in range(2)})
        terms = net.add("Clip", x, 0.7, 1.2) if kind in ("ReduceProd", "ReduceLogSum") else x
        total = net.add(kind, terms, axes) if net.opset >= 18 else net.add(kind, terms, axes=axes)
        return net.add("Add", x, net.add("Softsign", total))

    return block


def mean(net, x):
    others = [net.normal(net.input_shape[-1]), net.add("Abs", x)]
    return net.add("Mean", x, *others[: net.pick(0, 1, 2)])


def triangle(net, x):
    computed = net.add("Squeeze", net.add("ArgMin", net.add("Flatten", "x", axis=0), axis=1))
    k = net.pick([], [np.int64(net.rng.integers(-4, 5))], [net.add("Mod", computed, np.int64(3))])
    return net.add("Trilu", x, *k, upper=net.pick(0, 1))


def float_remainder(net, x):
    divisor = net.pick(net.normal(net.input_shape[-1]), net.add("Neg", net.add("Abs", "x")))
    return net.add("Mod", net.add("Mul", x, net.pick(1.7, 1e6)), divisor, fmod=1)


def integers(net, x):
    to = net.pick(TensorProto.INT32, TensorProto.INT64)
    whole = net.add("Cast", net.add("Mul", x, 300.0), to=to)
    small = net.add("Cast", net.add("Mul", "x", 3.0), to=to)
    three, two = (net.add("Cast", np.int64(n), to=to) for n in (3, 2))
    divisor = net.pick(net.add("Neg", three), net.add("Add", net.add("Abs", small), two))
    parts = [
        net.add("Div", whole, divisor),
        net.add("Mod", whole, divisor, fmod=net.pick(0, 1)),
        net.add("Pow", small, net.pick(three, net.add("Min", net.add("Abs", small), three))),
        net.add("Sign", whole),
    ]
    total = net.add("Sum", *(net.add("Cast", each, to=TensorProto.FLOAT) for each in parts))
    return net.add("Sin", total)


def extreme(net, x):
    source = net.pick(x, net.add("Cast", net.add("Mul", x, 2.0), to=TensorProto.INT32))
    options = {"axis": any_axis(net, x), "select_last_index": net.pick(0, 1)}
    index = net.add(net.pick("ArgMax", "ArgMin"), source, **options)
    return net.add("Add", x, net.add("Cos", net.add("Cast", index, to=TensorProto.FLOAT)))


def hardmax(net, x):
    return net.add("Sub", x, net.add("Hardmax", x, axis=any_axis(net, x)))


def infinities(net, x):
    signs = {"detect_negative": net.pick(0, 1), "detect_positive": net.pick(0, 1)}
    return net.add("Where", net.add("IsInf", net.add("Mul", x, 3e38), **signs), 0.5, x)


DECIDING = (
    *(float_remainder, integers, extreme, hardmax, infinities),
    *(function("ThresholdedRelu", "alpha"), function("Shrink", "bias", "lambd")),
)
SMOOTH = (
    *map(function, ("Sin", "Cos", "Atan", "Asinh", "Softsign")),
    *(function("Selu", "alpha", "gamma"), function("Celu", "alpha"), mean, triangle),
    *(bounded(kind, -0.9, 0.9) for kind in ("Tan", "Asin", "Acos", "Atanh", "Sinh", "Cosh")),
    bounded("Acosh", 1.1, 9.0),
    *map(reduction, ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceProd")),
)


def random_network(seed):
    """Any `len(DECIDING)` seeds in a row use every block."""
    rng = np.random.default_rng(seed)
    shape = [1, *rng.choice([1, 3, 5, 7, 11], 2 + seed % 2, replace=False).tolist()]
    net = Network(shape, seed, opset=17 if seed % 3 else 22)
    x = DECIDING[seed % len(DECIDING)](net, "x")
    for block in rng.permutation(SMOOTH[seed % len(DECIDING) :: len(DECIDING)]):
        x = block(net, x)
    return net, net.add("Mish", x) if net.opset > 17 else x
