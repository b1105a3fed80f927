"""A random int8 network in TFLite's other types: uint8, floats, and floats with int8 weights."""

import copy

import numpy as np

from .random_networks import Network
from .tflite_writer import Model, Operator, Value, constant

PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def _reals(value, stored):
    along = [-1 if axis == value.axis else 1 for axis in range(stored.ndim)]
    scale = np.reshape(value.scale, along) if np.ndim(value.scale) else value.scale
    return np.asarray((stored.astype(np.float64) - value.zero) * scale, np.float32)


def as_uint8(network):
    """Weights get one scale, as uint8 has no others, and a zero point of their own."""
    model = copy.deepcopy(network.model)
    for op in model.operators:
        if op.kind in PRODUCTS:
            x, weights, *bias = op.inputs
            weights.type, weights.scale = "int8", float(np.mean(weights.scale))
            weights.zero = int(weights.data.flat[0]) // 16
            for value in filter(None, bias):
                value.scale = x.scale * weights.scale
    for value in model.tensors():
        if value.type == "int8":
            value.type, value.zero = "uint8", value.zero + 128
            value.data = None if value.data is None else _unsigned(value.data)
    return Network(model, [_unsigned(x) if x.dtype == np.int8 else x for x in network.inputs])


def _unsigned(stored):
    return np.asarray(np.asarray(stored).view(np.uint8) ^ 0x80)


def as_floats(network, weights="float32"):
    """`weights` may also be "float16", behind a DEQUANTIZE, or "int8", for hybrid kernels."""
    model = copy.deepcopy(network.model)
    pairs = zip(model.inputs, network.inputs, strict=True)
    inputs = [x if value.scale is None else _reals(value, x) for value, x in pairs]
    products = [op for op in model.operators if op.kind in PRODUCTS]
    kept = [op.inputs[1] for op in products if weights == "int8"]
    for value in model.tensors():
        if value in kept:
            value.type, value.data = "int8", np.maximum(value.data, -127)  # they are symmetric
        elif value.scale is not None:
            value.data = None if value.data is None else _reals(value, value.data)
            value.type, value.scale = "float32", None
    for op in products:
        if weights == "int8" and op.kind != "CONV_2D":  # as the converter writes them
            w = op.inputs[1]
            w.scale = np.broadcast_to(w.scale, w.shape[w.axis])
            op.options |= {"AsymmetricQuantizeInputs": True} if op.kind == "FULLY_CONNECTED" else {}
        if weights == "float16":
            half = constant(op.inputs[1].data, "float16")
            op.inputs[1].data = None
            model.operators.insert(0, Operator("DEQUANTIZE", [half], [op.inputs[1]]))
    return Network(model, inputs)


def as_plain(network, type):
    """Of a network that only moves elements: with no scales, in int32, int64 or bool."""
    model = copy.deepcopy(network.model)

    def plain(stored):
        return np.asarray(stored > 0 if type == "bool" else stored, type)

    for value in model.tensors():
        if value.scale is not None:
            value.data = None if value.data is None else plain(value.data)
            value.type, value.scale = type, None
    return Network(model, [*map(plain, network.inputs)])


def beside_uint8(network):
    """The network as it is, in a file with one operator that TFLite Micro lacks."""
    inner = network.model
    x, y = (Value((2,), "uint8", 0.1, 9, name=name) for name in ("unsigned", "rectified"))
    model = Model([*inner.inputs, x], [*inner.outputs, y], [*inner.operators], inner.subgraphs)
    model.add("RELU", [x], y)
    return Network(model, [*network.inputs, np.array([0, 99], np.uint8)])
