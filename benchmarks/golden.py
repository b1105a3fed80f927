"""How fast the golden model runs a float network: ResNet-18 with random weights, on `v5e`.

The yardstick is numpy making as many float32 multiplications and additions, one array operation
for each. The golden model cannot use a matrix library, whose order of summation is not the chip's.
"""

import itertools
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import systolica
from tests.support.onnx_runtime import run_onnxruntime

from .support import print_table

PRESET = "v5e"
IMAGE_SHAPE = (1, 3, 224, 224)
MACS = 1_814_073_344
MOST_TIMES_NUMPY, LEAST_COSINE = 12, 0.999


def resnet18(rng):
    """The network with its batch normalizations folded into the convolutions."""
    nodes, constants, numbers = [], [], itertools.count()

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{next(numbers)}"], **attributes))
        return nodes[-1].output[0]

    def constant(shape, deviation):
        values = rng.normal(0, deviation, shape).astype(np.float32)
        constants.append(numpy_helper.from_array(values, f"c{next(numbers)}"))
        return constants[-1].name

    def conv(x, inputs, outputs, size, stride):
        weights = constant((outputs, inputs, size, size), (inputs * size * size) ** -0.5)
        geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        return node("Conv", x, weights, constant(outputs, 0.1), **geometry)

    x, channels = node("Relu", conv("image", 3, 64, 7, 2)), 64
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // channels
        y = conv(node("Relu", conv(x, channels, width, 3, stride)), width, width, 3, 1)
        shortcut = x if stride == 1 else conv(x, channels, width, 1, stride)
        x, channels = node("Relu", node("Add", y, shortcut)), width
    x = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", x, constant((1000, 512), 512**-0.5), constant(1000, 0.1), transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, IMAGE_SHAPE)],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, (1, 1000))],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def numpy_seconds():
    """The CPU time of `MACS` multiplications and additions, on arrays that fit the cache."""
    a, b, products, sums = np.ones((4, 1 << 15), np.float32)
    start = time.process_time()
    for _ in range(MACS // len(a)):
        sums += np.multiply(a, b, out=products)
    return time.process_time() - start


def main(path):
    rng = np.random.default_rng(0)
    onnx.save(model := resnet18(rng), path)
    image = rng.normal(size=IMAGE_SHAPE).astype(np.float32)
    program = systolica.compile(path, PRESET)
    start = time.process_time()
    found = systolica.run(program, image, backend="golden").output.ravel()
    seconds, yardstick = time.process_time() - start, numpy_seconds()
    (expected,) = (y.ravel() for y in run_onnxruntime(model, {"image": image}).values())
    cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
    ratio = seconds / yardstick
    print_table(
        ("Golden model, CPU", "numpy, CPU", "Ratio", "Cosine to onnxruntime"),
        [(f"{seconds:.1f} s", f"{yardstick:.2f} s", f"{ratio:.1f}", f"{cosine:.5f}")],
    )
    goals = {"time": ratio <= MOST_TIMES_NUMPY, "cosine": cosine >= LEAST_COSINE}
    return [goal for goal, met in goals.items() if not met]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        missed = main(Path(scratch) / "resnet18.onnx")
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
