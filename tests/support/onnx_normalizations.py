"""Blocks for `random_network` that onnxruntime computes in floats, even in a quantized model."""

import numpy as np


def per_channel(net, x):
    return net.normal(net.shape(x)[1])


def layer_norm(net, x):
    axis = net.pick(1, 2, -1)
    bias = net.pick([], [net.normal(*net.shape(x)[axis:])])
    gain = net.normal(*net.shape(x)[axis:])
    return net.add("LayerNormalization", x, gain, *bias, axis=axis, epsilon=net.pick(1e-5, 0.2))


def instance_norm(net, x):
    return net.add("InstanceNormalization", x, per_channel(net, x), per_channel(net, x))


def group_norm(net, x):
    x, groups = net.conv(x, 6), net.pick(1, 2, 3)
    y = net.add("GroupNormalization", x, net.normal(6), net.normal(6), num_groups=groups)
    return net.add("Reshape", y, [-1, *net.shape(x)[1:]])  # its shape is not inferred


def lp_norm(net, x):
    return net.add("LpNormalization", x, p=net.pick(1, 2), axis=net.pick(1, -1))


def local_response(net, x):
    if len(net.shape(x)) != 4:  # all that onnxruntime takes
        return x
    return net.add("LRN", x, size=net.pick(1, 3, 5), alpha=0.3, beta=net.pick(0.5, 0.75))


def log_softmax(net, x):
    return net.add("LogSoftmax", x, axis=net.pick(1, -1))


def prelu(net, x):
    _, channels, *pixels = net.shape(x)
    slopes = net.normal(channels, *[1] * len(pixels))
    return net.add("PRelu", x, net.pick(lambda: slopes, lambda: net.conv(x, channels))())


def extreme(net, x):
    return net.add(net.pick("Max", "Min"), x, net.conv(x, net.pick(1, net.shape(x)[1])))


def quotient(net, x):
    return net.add("Div", x, net.add("Add", net.add("Abs", net.conv(x, 1)), 0.5))


def choice(net, x):
    test = net.add(net.pick("Less", "GreaterOrEqual"), x, net.conv(x, 1))
    return net.add("Where", test, x, net.pick(np.float32(-0.4), net.conv(x, net.shape(x)[1])))


def least(net, x):
    return net.add("Sub", x, net.add("ReduceMin", x, [net.pick(1, -1)]))


NORMALIZATIONS = (layer_norm, instance_norm, group_norm, lp_norm, local_response, log_softmax)
ARITHMETIC = (prelu, extreme, quotient, choice, least)
