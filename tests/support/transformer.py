"""A small BERT with random weights, as exporters write it."""

import math

import numpy as np
import onnx
from onnx import helper

from tests.support.onnx_networks import Network

VOCABULARY, POSITIONS, WIDTH, HEADS = 50, 16, 32, 4


def transformer(*, fused, layers=2, width=WIDTH):
    """From `x`, the token ids, and `mask`. With `fused`, by the standard's newest operators."""
    net = Network(["batch", "tokens"], opset=23 if fused else 14, dtype=np.int64)
    add = net.add

    def dense(x, inputs, outputs):
        return add("Add", add("MatMul", x, net.normal(inputs, outputs, over=inputs)), bias(outputs))

    def bias(size):
        return net.normal(size, over=25)

    def normalized(x):
        if fused:
            return add("LayerNormalization", x, 1 + bias(width), bias(width))
        x = add("Sub", x, add("ReduceMean", x, axes=[-1]))
        variance = add("ReduceMean", add("Pow", x, 2.0), axes=[-1])
        x = add("Div", x, add("Sqrt", add("Add", variance, 1e-12)))
        return add("Add", add("Mul", x, 1 + bias(width)), bias(width))

    def gelu(x):
        if fused:
            return add("Gelu", x)
        gate = add("Add", add("Erf", add("Div", x, math.sqrt(2))), 1.0)
        return add("Mul", add("Mul", x, gate), 0.5)

    def attention(q, k, v):
        if fused:
            return add("Attention", q, k, v, seen, q_num_heads=HEADS, kv_num_heads=HEADS)
        split = add("Concat", add("Shape", "x"), [HEADS, -1], axis=0)
        q, k, v = (
            add("Transpose", add("Reshape", x, split), perm=order)
            for x, order in ((q, [0, 2, 1, 3]), (k, [0, 2, 3, 1]), (v, [0, 2, 1, 3]))
        )
        scores = add("Add", add("Div", add("MatMul", q, k), math.sqrt(width / HEADS)), penalty)
        mixed = add("MatMul", add("Softmax", scores, axis=-1), v)
        return add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, width])

    tokens = add("Gather", add("Shape", "x"), [1])
    mask = add("Unsqueeze", "mask", [1, 2])
    if fused:
        square = add("Concat", [1, 1], tokens, tokens, axis=0)
        seen = add("Expand", add("Cast", mask, to=onnx.TensorProto.BOOL), square)
    else:
        hidden = add("Sub", 1.0, add("Cast", mask, to=onnx.TensorProto.FLOAT))
        penalty = add("Mul", hidden, float(np.finfo(np.float32).min))

    places = add("Slice", net.normal(POSITIONS, width), [0], tokens)
    x = normalized(add("Add", add("Gather", net.normal(VOCABULARY, width), "x"), places))
    for _ in range(layers):
        mixed = attention(*(dense(x, width, width) for _ in "qkv"))
        x = normalized(add("Add", x, dense(mixed, width, width)))
        x = normalized(add("Add", x, dense(gelu(dense(x, width, 2 * width)), 2 * width, width)))
    model = net.model(x)
    model.graph.input.append(helper.make_tensor_value_info("mask", net.code, net.input_shape))
    return model


def sentences(count, tokens):
    """Random token ids, of which sentence k masks the last k."""
    ids = np.random.default_rng(0).integers(VOCABULARY, size=(count, tokens))
    mask = np.arange(tokens) < tokens - np.arange(count)[:, None]
    return {"x": ids, "mask": mask.astype(np.int64)}


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
