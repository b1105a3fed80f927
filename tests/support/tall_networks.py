"""Random networks over tall images, whose tensors overflow a small buffer though their rows fit."""

import numpy as np

from systolica.ir import VectorOp, Window
from systolica.ops.movement import Concat, ConstantPad, Slice
from systolica.ops.pool import MaxPool
from systolica.ops.resize import ResizeNearest
from tests.support.evaluate import primitives
from tests.support.graphs import conv, graph_of, node, program, tensor


def _window(rng):
    size, stride, dilation = (
        tuple(int(rng.choice(options)) for _ in "yx")
        for options in ([1, 3, 3, 2, 5], [1, 1, 1, 2], [1, 1, 1, 2])
    )
    before = tuple((n - 1) * gap // 2 for n, gap in zip(size, dilation, strict=True))
    return Window(size=size, stride=stride, dilation=dilation, before=before)


def _layer(rng, x, earlier, name):
    """A random layer on `x`. One that joins two tensors takes the other from `earlier`."""
    _, height, width, channels = x.shape
    alike = [y for y in earlier if y.shape[:3] == x.shape[:3] and y is not x]
    kinds = ["pointwise"] * 3 + ["dense", "depthwise", "depthwise", "pool", "pad", "crop"]
    kinds += ["add"] * 4 * any(y.shape == x.shape for y in alike)
    kinds += ["concat"] * 2 * bool(alike) + ["resize"] * 2 * (height < 30 and width < 10)
    match rng.choice(kinds):
        case "pointwise":
            return conv(rng, x, int(rng.choice([4, 8, 12, 16, 16, 21, 32])), layer=name)
        case "dense":
            return conv(rng, x, int(rng.choice([4, 8, 16])), _window(rng), layer=name)
        case "depthwise":
            return conv(rng, x, channels, _window(rng), channels, layer=name)
        case "pool":
            size, stride = rng.integers((2, 1), (4, 3)).tolist()
            window = Window(size=(size, size), stride=(stride, stride)).padded_same(x.shape[1:3])
            return node(MaxPool(window), x, layer=name)
        case "pad":
            widths = {axis: tuple(rng.integers(0, 3, 2).tolist()) for axis in (1, 2, 3)}
            return node(ConstantPad(widths, 7), x, layer=name)
        case "crop":
            return node(Slice({1: range(height // 8, height - height // 7)}), x, layer=name)
        case "add":
            other = next(y for y in alike[::-1] if y.shape == x.shape)
            return program(VectorOp(x, bias=other, shift=1), layer=name)
        case "concat":
            return node(Concat(3), x, alike[-1], layer=name)
    sources = {1: np.arange(2 * height) // 2, 2: np.arange(2 * width) // 2}
    return node(ResizeNearest(sources), x, layer=name)


def tall_network(seed, batch=1, layers=7, scale=1):
    """A graph of primitives. `scale` multiplies the height and the width of its input."""
    rng = np.random.default_rng(seed)
    height, width = rng.integers((24, 6), (60, 14)) * scale
    tensors, nodes = [tensor((1, height, width, rng.choice([3, 8, 16])), name="x")], []
    for number in range(layers):
        x = tensors[-1] if rng.random() < 0.9 else tensors[rng.integers(len(tensors))]
        nodes.append(_layer(rng, x, tensors, f"layer_{number}"))
        tensors.append(nodes[-1].output)
    read = {x for each in nodes for x in each.inputs}
    return primitives(graph_of(*nodes, outputs=[y for y in tensors if y not in read]), batch)
