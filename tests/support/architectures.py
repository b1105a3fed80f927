"""YOLO11 and a transformer encoder with random weights, as PyTorch exports them."""

import math

import numpy as np
import onnx
from onnx import helper

from tests.support.onnx_networks import Network

BINS, CLASSES = 16, 3


class Yolo11(Network):
    """The detector's 24 blocks, with `width` channels in the first and batch norms folded."""

    def __init__(self, pixels=64, width=4, seed=0):
        super().__init__([1, 3, pixels, pixels], seed, opset=17)
        self.channels = {"x": 3}
        c1, c2, c3, c4, c5 = (width << k for k in range(5))
        x = self.block(self.block("x", c1, 3, stride=2), c2, 3, stride=2)
        x = self.c3k2(x, c3, share=0.25)
        p3 = self.c3k2(self.block(x, c3, 3, stride=2), c4, share=0.25)
        p4 = self.c3k2(self.block(p3, c4, 3, stride=2), c4, nested=True)
        x = self.c3k2(self.block(p4, c5, 3, stride=2), c5, nested=True)
        p5 = self.c2psa(self.sppf(x), pixels // 32)
        middle = self.c3k2(self.joined(self.doubled(p5), p4), c4)
        small = self.c3k2(self.joined(self.doubled(middle), p3), c3)
        medium = self.c3k2(self.joined(self.block(small, c3, 3, stride=2), middle), c4)
        large = self.c3k2(self.joined(self.block(medium, c4, 3, stride=2), p5), c5, nested=True)
        self.output = self.detect({8: small, 16: medium, 32: large}, pixels, c3)

    def sized(self, name, channels):
        self.channels[name] = channels
        return name

    def block(self, x, channels, kernel=1, *, stride=1, groups=1, silu=True):
        depth = self.channels[x] // groups
        weights = self.normal(channels, depth, kernel, kernel, over=depth * kernel**2 / 2)
        window = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": groups}
        y = self.add("Conv", x, weights, self.normal(channels, over=9), **window)
        return self.sized(self.add("Mul", y, self.add("Sigmoid", y)) if silu else y, channels)

    def joined(self, *parts):
        return self.sized(self.add("Concat", *parts, axis=1), sum(map(self.channels.get, parts)))

    def halves(self, x):
        half = self.channels[x] // 2
        return [self.sized(y, half) for y in self.add("Split", x, [half] * 2, axis=1, outputs=2)]

    def plus(self, x, y):
        return self.sized(self.add("Add", x, y), self.channels[y])

    def doubled(self, x):
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        y = self.add("Resize", x, "", np.float32([1, 1, 2, 2]), **nearest)
        return self.sized(y, self.channels[x])

    def bottleneck(self, x, share):
        channels = self.channels[x]
        return self.plus(x, self.block(self.block(x, int(channels * share), 3), channels, 3))

    def c3k(self, x):
        channels = self.channels[x]
        deep = self.bottleneck(self.bottleneck(self.block(x, channels // 2), 1), 1)
        return self.block(self.joined(deep, self.block(x, channels // 2)), channels)

    def c3k2(self, x, channels, *, share=0.5, nested=False):
        a, b = self.halves(self.block(x, 2 * int(channels * share)))
        deep = self.c3k(b) if nested else self.bottleneck(b, 0.5)
        return self.block(self.joined(a, b, deep), channels)

    def sppf(self, x):
        parts = [self.block(x, half := self.channels[x] // 2)]
        for _ in range(3):
            pooled = self.add("MaxPool", parts[-1], kernel_shape=[5, 5], pads=[2] * 4)
            parts.append(self.sized(pooled, half))
        return self.block(self.joined(*parts), 2 * half)

    def attention(self, x, side, heads=2):
        add, channels = self.add, self.channels[x]
        values, keys = channels // heads, channels // heads // 2
        qkv = self.block(x, channels + 2 * keys * heads, silu=False)
        qkv = add("Reshape", qkv, [1, heads, 2 * keys + values, side * side])
        q, k, v = add("Split", qkv, [keys, keys, values], axis=2, outputs=3)
        scores = add("Mul", add("MatMul", add("Transpose", q, perm=[0, 1, 3, 2]), k), keys**-0.5)
        weights = add("Transpose", add("Softmax", scores, axis=-1), perm=[0, 1, 3, 2])
        mixed, image = (
            self.sized(add("Reshape", y, [1, channels, side, side]), channels)
            for y in (add("MatMul", v, weights), v)
        )
        positions = self.block(image, channels, 3, groups=channels, silu=False)
        return self.block(self.plus(mixed, positions), channels, silu=False)

    def c2psa(self, x, side):
        channels = self.channels[x]
        a, b = self.halves(self.block(x, channels))
        b = self.plus(b, self.attention(b, side))
        b = self.plus(b, self.block(self.block(b, channels), channels // 2, silu=False))
        return self.block(self.joined(a, b), channels)

    def detect(self, levels, pixels, width):
        """Boxes by distribution focal loss (DFL): each side is the mean of a softmax over bins."""
        add, rows, anchors, strides = self.add, [], [], []
        for stride, x in levels.items():
            boxes = self.block(self.block(self.block(x, width, 3), width, 3), 4 * BINS, silu=False)
            for _ in range(2):
                x = self.block(self.block(x, self.channels[x], 3, groups=self.channels[x]), width)
            both = self.joined(boxes, self.block(x, CLASSES, silu=False))
            rows.append(add("Reshape", both, [1, 4 * BINS + CLASSES, -1]))
            anchors.append(np.indices([pixels // stride] * 2)[::-1].reshape(1, 2, -1) + 0.5)
            strides += [stride] * (pixels // stride) ** 2
        every = add("Concat", *rows, axis=2)
        boxes, classes = add("Split", every, [4 * BINS, CLASSES], axis=1, outputs=2)
        bins = add("Transpose", add("Reshape", boxes, [1, 4, BINS, -1]), perm=[0, 2, 1, 3])
        places = np.arange(BINS, dtype=np.float32).reshape(1, BINS, 1, 1)
        sides = add("Reshape", add("Conv", add("Softmax", bins, axis=1), places), [1, 4, -1])
        centres = np.concatenate(anchors, 2, dtype=np.float32)
        near = add("Sub", centres, add("Slice", sides, [0], [2], [1]))
        far = add("Add", centres, add("Slice", sides, [2], [4], [1]))
        box = add("Concat", add("Div", add("Add", near, far), 2.0), add("Sub", far, near), axis=1)
        return add(
            "Concat", add("Mul", box, np.float32([strides])), add("Sigmoid", classes), axis=1
        )


def decomposed_norm(net, x, epsilon=1e-5):
    add = net.add
    x = add("Sub", x, add("ReduceMean", x, axes=[-1]))
    variance = add("ReduceMean", add("Pow", x, 2.0), axes=[-1])
    return add("Div", x, add("Sqrt", add("Add", variance, epsilon)))


def encoder(*, opset, tokens=9, width=24, heads=3, layers=2):
    """BERT's layers, from features `x` and an int64 `mask`, and inputs to try them on. Before
    operator set 17, a normalization is decomposed."""
    net = Network([1, tokens, width], opset=opset)
    add = net.add

    def dense(x, inputs, outputs):
        product = add("MatMul", x, net.normal(inputs, outputs, over=inputs))
        return add("Add", net.normal(outputs, over=25), product)

    def normalized(x):
        gain, bias = 1 + net.normal(width, over=25), net.normal(width, over=25)
        if opset >= 17:
            return add("LayerNormalization", x, gain, bias)
        return add("Add", add("Mul", decomposed_norm(net, x, 1e-12), gain), bias)

    def split(x, order):
        y = add("Reshape", dense(x, width, width), [1, tokens, heads, -1])
        return add("Transpose", y, perm=order)

    seen = add("Cast", add("Unsqueeze", "mask", [1, 2]), to=onnx.TensorProto.FLOAT)
    penalty = add("Mul", add("Sub", 1.0, seen), -10000.0)
    x = normalized(add("Add", dense("x", width, width), net.normal(tokens, width)))
    for _ in range(layers):
        scores = add("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1]))
        scores = add("Add", add("Div", scores, math.sqrt(width / heads)), penalty)
        mixed = add("MatMul", add("Softmax", scores, axis=-1), split(x, [0, 2, 1, 3]))
        mixed = add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), [1, tokens, width])
        x = normalized(add("Add", dense(mixed, width, width), x))
        hidden = dense(x, width, 2 * width)
        gate = add("Add", add("Erf", add("Div", hidden, math.sqrt(2))), 1.0)
        hidden = add("Mul", add("Mul", hidden, gate), 0.5)
        x = normalized(add("Add", dense(hidden, 2 * width, width), x))
    model = net.model(x)
    mask = helper.make_tensor_value_info("mask", onnx.TensorProto.INT64, [1, tokens])
    model.graph.input.append(mask)
    return model, {"x": net.samples(), "mask": np.int64([np.arange(tokens) < tokens - 2])}
