"""A small CNN and a small transformer in ONNX, with random weights, to be trained."""

import math

import numpy as np

from tests.support.onnx_networks import Network


def small_cnn(batch="batch"):
    """From the digits' 1 × 8 × 8 pixels to ten scores."""
    net = Network([batch, 1, 8, 8])
    add = net.add
    x = add("Conv", "x", net.normal(6, 1, 3, 3, over=5), net.normal(6, over=50), pads=[1] * 4)
    statistics = 1 + net.normal(6, over=50), *(net.normal(6, over=50) for _ in "ab"), np.ones(6)
    x = add("BatchNormalization", x, *(each.astype(np.float32) for each in statistics))
    x = add("AveragePool", add("Tanh", x), kernel_shape=[2, 2], strides=[2, 2])
    x = add("Conv", x, net.normal(8, 3, 3, 3, over=14), pads=[1] * 4, strides=[2, 2], group=2)
    x = add("Flatten", add("Softplus", x))
    return net.model(
        add("Gemm", x, net.normal(10, 32, over=32), np.zeros(10, np.float32), transB=1)
    )


def small_transformer(vocabulary=20, tokens=6, width=16, heads=2):
    """From token ids to the scores of each one's successor. Its embeddings are tied."""
    net = Network(["batch", tokens], opset=20, dtype=np.int64)
    add, table = net.add, net.constant(net.normal(vocabulary, width, over=4))

    def dense(x, inputs, outputs):
        product = add("MatMul", x, net.normal(inputs, outputs, over=inputs))
        return add("Add", product, net.normal(outputs, over=50))

    def normalized(x):
        return add(
            "LayerNormalization", x, 1 + net.normal(width, over=50), net.normal(width, over=50)
        )

    x = add("Add", add("Gather", table, "x"), net.normal(tokens, width, over=10))
    h = add("Reshape", dense(normalized(x), width, 3 * width), [0, tokens, 3 * heads, -1])
    q, k, v = (
        add("Transpose", add("Slice", h, [n * heads], [(n + 1) * heads], [2]), perm=order)
        for n, order in enumerate(([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    )
    mask = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
    scores = add("Add", add("Div", add("MatMul", q, k), math.sqrt(width / heads)), mask)
    mixed = add("Transpose", add("MatMul", add("Softmax", scores), v), perm=[0, 2, 1, 3])
    x = add("Add", x, dense(add("Reshape", mixed, [0, tokens, width]), width, width))
    x = add("Add", x, dense(add("Gelu", dense(normalized(x), width, 2 * width)), 2 * width, width))
    return net.model(add("MatMul", normalized(x), add("Transpose", table)))
