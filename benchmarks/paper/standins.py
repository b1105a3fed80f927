"""Networks with the paper's totals, since its layers' shapes are unpublished.

One rule serves all six. Every layer with weights has an equal share of them, and as many outputs
as inputs. Convolutions are 3×3, on the squarest image that gives the published MACs per weight.
Vector layers and pools are spread evenly among the others.
"""

import math

import numpy as np

from systolica.ir import INT8, Builder, IOTensor, Requantization, Tensor, VectorOp, Window
from systolica.ops.conv import ArrayConv
from systolica.ops.product import ArrayProduct
from systolica.ops.vector import compute
from systolica.ops.window_reduce import WindowReduce
from systolica_hdl.isa import Reduction

RELU = Requantization(multiplier=1 << 30, shift=40, low=0, high=127)
KERNEL = Window(size=(3, 3), before=(1, 1), after=(1, 1))


class _Chain:
    def __init__(self, *shape):
        self.tensors, self._builder = [Tensor("input", shape, INT8)], Builder()
        # Random, because the compiler keeps one copy of equal constants.
        self._rng = np.random.default_rng(0)

    @property
    def shape(self):
        return self.tensors[-1].shape

    def _begin(self, operator):
        self._builder.begin(f"layer{len(self._builder.nodes)}", operator)

    def conv(self, outputs, window):
        self._begin("Conv")
        weights = self._rng.integers(-128, 128, (outputs, *window.size, self.shape[3]), np.int8)
        bias = self._rng.integers(-999, 999, outputs, np.int32)
        op = ArrayConv(window=window, requantization=RELU, element=INT8)
        constants = map(self._builder.constant, (weights, bias))
        self.tensors.append(self._builder.add(op, self.tensors[-1], *constants))

    def gate(self):
        """The product of the last two tensors."""
        self._begin("Mul")
        product = VectorOp(self.tensors[-1], multiplier=self.tensors[-2], shift=7, high=127)
        self.tensors.append(compute(self._builder, product, INT8))

    def pool(self, whole):
        self._begin("MaxPool")
        window = Window(size=self.shape[1:3]) if whole else KERNEL
        op = WindowReduce(
            window=window, reduction=Reduction.MAX, each=Requantization(), element=INT8
        )
        self.tensors.append(self._builder.add(op, self.tensors[-1]))

    def graph(self):
        first, last = self.tensors[0], self.tensors[-1]
        return self._builder.graph([IOTensor.of(first)], [IOTensor.of(last, "output")])


def _spread(count, places):
    return np.diff(np.arange(places + 1) * count // places)


def dense(batch, width, layers, gates=0):
    chain = _Chain(batch, 1, 1, width)
    for following in _spread(gates, layers):
        chain.conv(width, Window())
        for _ in range(following):
            chain.gate()
    return chain.graph()


def stand_in(workload):
    convs, denses = workload.conv_layers, workload.dense_layers
    share = workload.weights / (convs + denses)
    width, channels = round(math.sqrt(share)), round(math.sqrt(share / 9))
    if not convs:
        return dense(workload.batch, width, denses, workload.other_layers)
    pixels = (workload.macs_per_weight / workload.batch * (convs + denses) - denses) / convs
    height = round(math.sqrt(pixels))
    chain = _Chain(workload.batch, height, round(pixels / height), channels)
    for index, pools in enumerate(_spread(workload.other_layers, convs), 1):
        chain.conv(channels, KERNEL)
        if pools:
            chain.pool(whole=index == convs)
    for _ in range(denses):
        chain.conv(width, Window())
    return chain.graph()


def weight_bytes(graph):
    """Of a graph of primitives whose weights have 8 bits."""
    return sum(node.inputs[1].size for node in graph.nodes if isinstance(node.op, ArrayProduct))
