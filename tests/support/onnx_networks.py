"""Small ONNX models, written by hand or at random."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Network:
    """A model under construction. `add` takes names and arrays, which become initializers."""

    def __init__(self, shape, seed=0, *, opset=22, dtype=np.float32):
        self.rng = np.random.default_rng(seed)
        self.input_shape, self.opset = shape, opset
        self.code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes, self.constants = [], []

    def add(self, kind, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"{kind.lower()}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results if outputs > 1 else results[0]

    def constant(self, value):
        value = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def rounded(self, x, scale=0.05, zero=0):
        """QuantizeLinear, then DequantizeLinear."""
        terms = scale, np.int8(zero)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *terms), *terms)

    def normal(self, *shape, over=1):
        return (self.rng.normal(size=shape) / math.sqrt(over)).astype(np.float32)

    def samples(self, count=1):
        first, *rest = self.input_shape
        return self.normal(count * (1 if isinstance(first, str) else first), *rest)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def model(self, *outputs):
        source = helper.make_tensor_value_info("x", self.code, self.input_shape)
        ends = [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs]
        graph = helper.make_graph(self.nodes, "network", [source], ends, self.constants)
        versions = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=versions, ir_version=10)

    def shape(self, name):
        model = onnx.shape_inference.infer_shapes(self.model(), data_prop=True)
        (end,) = (e for e in (*model.graph.input, *model.graph.value_info) if e.name == name)
        return [axis.dim_value or 1 for axis in end.type.tensor_type.shape.dim]

    def window(self, x, *, dilated=False):
        pixels = self.shape(x)[2:]
        kernel = [int(self.rng.integers(1, min(size, 3) + 1)) for size in pixels]
        options = {"kernel_shape": kernel, "strides": [self.pick(1, 1, 2) for _ in pixels]}
        mode = self.pick("SAME_UPPER", "SAME_LOWER", "VALID", None, None, None)
        if mode and min(kernel) > 1:
            return options | {"auto_pad": mode}
        if dilated and min(pixels) >= 5:
            options["dilations"] = [self.pick(1, 2) for _ in pixels]
        return options | {"pads": [int(self.rng.integers(size)) for size in kernel * 2]}

    def conv(self, x, channels, groups=1, **window):
        shape = self.shape(x)
        kernel = window.get("kernel_shape", [1] * (len(shape) - 2))
        depth = shape[1] // groups
        weights = self.normal(channels, depth, *kernel, over=depth * math.prod(kernel))
        bias = self.pick([], [self.normal(channels, over=9)])
        return self.add("Conv", x, weights, *bias, group=groups, **window)

    def dense(self, x, columns):
        depth = self.shape(x)[-1]
        weights, bias = self.normal(depth, columns, over=depth), self.normal(columns)
        if len(self.shape(x)) > 2 or self.pick(0, 1):
            return self.add("MatMul", x, weights)
        transposed = self.pick(0, 1)
        return self.add("Gemm", x, weights.T if transposed else weights, bias, transB=transposed)


def convolution(net, x):
    channels = net.shape(x)[1]
    groups = net.pick(1, 1, channels, 2 - channels % 2)
    outputs = groups * int(net.rng.integers(1, 3) if groups > 2 else net.rng.integers(2, 10))
    y = net.conv(x, outputs, groups, **net.window(x, dilated=True))
    clamp = net.pick((), ("Relu", y), ("Clip", y, 0.0, 1.5))
    return net.add(*clamp) if clamp else y


def max_pool(net, x):
    window = net.window(x, dilated=True)
    return net.add("MaxPool", x, ceil_mode=net.pick(0, int("pads" in window)), **window)


def concatenation(net, x):
    return net.add("Concat", net.conv(x, 3), x, net.conv(x, 2), axis=1)


def shuffle(net, x):
    _, _, *pixels = net.shape(x)
    y = net.add("Reshape", net.conv(x, 6), [-1, 2, 3, *pixels])
    y = net.add("Transpose", y, perm=[0, 2, 1, *range(3, 3 + len(pixels))])
    return net.add("Reshape", y, [-1, 6, *pixels])


def split(net, x):
    first, second = net.add("Split", net.conv(x, 7), [3, 4], axis=1, outputs=2)
    return net.add("Concat", net.add("Slice", second, [-1], [-9], [1], [-2]), first, axis=1)


def pad(net, x):
    pixels = net.shape(x)[2:]
    mode = net.pick("constant", "edge", "reflect") if min(pixels) > 2 else "constant"
    sides = [0, 0, *net.rng.integers(3, size=len(pixels)), 0, 0, *[1] * len(pixels)]
    return net.add("Pad", x, sides, mode=mode)


def turn(net, x):
    return net.add(
        "Transpose", x, perm=[0, *map(int, 1 + net.rng.permutation(len(net.shape(x)) - 1))]
    )


def nearest(net, x):
    scales = [1, 1, *(net.pick(2, 1.5, 0.8 if size > 2 else 3) for size in net.shape(x)[2:])]
    return net.add("Resize", x, "", np.float32(scales))


def depth_to_space(net, x):
    if len(net.shape(x)) < 4:
        return x
    return net.add("DepthToSpace", net.conv(x, 8), blocksize=2, mode=net.pick("DCR", "CRD"))


def interpolation(net, x):
    scales = [1, 1, *(net.pick(2, 1.7) for _ in net.shape(x)[2:])]
    options = {"coordinate_transformation_mode": net.pick("half_pixel", "align_corners")}
    return net.add("Resize", x, "", np.float32(scales), mode="linear", **options)


def average_pool(net, x):
    return net.add("AveragePool", x, count_include_pad=net.pick(0, 1), **net.window(x))


def residual(net, x):
    return net.add("Relu", net.add("Add", x, net.conv(x, net.shape(x)[1])))


def excitation(net, x):
    gate = net.conv(net.add("GlobalAveragePool", x), net.shape(x)[1])
    return net.add("Mul", x, net.add("Sigmoid", gate))


def with_constant(net, x):
    shape = net.shape(x)
    constant = net.normal(*net.pick([], shape[-1:], [shape[1], *[1] * len(shape[2:])]))
    return net.add(net.pick("Add", "Mul"), x, constant)


def leaky(net, x):
    return net.add("LeakyRelu", x, alpha=0.2)


def softmax(net, x):
    return net.add("Softmax", x, axis=net.pick(1, -1))


EXACT = (convolution, convolution, convolution, max_pool, concatenation, shuffle, split, pad, turn)
EXACT += (nearest, depth_to_space)
INEXACT = (interpolation, average_pool, residual, excitation, with_constant, leaky, softmax)


def random_network(seed, blocks):
    """A float CNN of one or two dimensions, with a symbolic batch, and the name of its output."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(6, 13, size=1 + (seed % 5 > 0)).tolist()
    net = Network(["batch", int(rng.integers(1, 5)), *pixels], seed)
    x = convolution(net, "x")
    for index in rng.permutation(len(blocks))[:6]:
        x = blocks[index](net, x)
    x = net.pick(lambda: net.add("Flatten", x), lambda: net.add("Reshape", x, [0, -1]), lambda: x)()
    return net, net.dense(x, 7)
