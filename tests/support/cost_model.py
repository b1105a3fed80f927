"""The compiler's cost model beside the timing model, for tests and for the benchmark."""

import math
from collections import Counter
from unittest.mock import patch

import numpy as np

import systolica
from systolica.compiler.codegen import cost, matmul, tile_search
from systolica.ir import INT8, Requantization, Window
from systolica.ops.matmul import ArrayMatMul
from tests.support.graphs import conv, graph_of, node, tensor


def random_layers(seed, layers=4):
    """A chain of dense, depthwise and pointwise convolutions, and products of two activations."""
    rng = np.random.default_rng(seed)
    x, nodes = tensor((1, *rng.integers(6, 40, 2), rng.integers(3, 48))), []
    for index in range(layers):
        size, stride, outputs = (int(rng.choice(c)) for c in ([3, 3, 5], [1, 1, 2], range(4, 100)))
        window = Window(size=(size, size), stride=(stride, stride), before=(size // 2, size // 2))
        channels, layer = x.shape[3], f"layer_{index}"
        match rng.integers(4):
            case 0:
                nodes.append(conv(rng, x, outputs, window, layer=layer))
            case 1:
                nodes.append(conv(rng, x, channels, window, channels, layer=layer))
            case 2:
                nodes.append(conv(rng, x, outputs, layer=layer))
            case 3:
                op = ArrayMatMul(requantization=Requantization(shift=9), element=INT8)
                right = tensor((*x.shape[:2], channels, outputs), name=f"right_{index}")
                nodes.append(node(op, x, right, layer=layer))
        x = nodes[-1].output
    return graph_of(*nodes)


def predicted_and_timed(model, config):
    """The cost model's cycles for each layer that has products, and the timing model's result."""
    predicted = Counter()

    def recorded(tiling):
        terms = cost.estimate(tiling)
        predicted[tiling.work.kernel.layer] += terms.total
        return terms

    with patch.object(matmul, "estimate", recorded):
        return predicted, systolica.estimate(model, config)


def prediction_ratio(predicted, timed):
    """Predicted over timed cycles, in the layers that have products."""
    return predicted.total() / sum(row.cycles for row in timed.layers if row.name in predicted)


def cycles_with_rank(model, config, layer, rank):
    """The model's timed cycles if `layer` takes the tiling with `rank` cheaper ones before it."""
    candidates = tile_search.candidates

    def forced(kernel, emitter, follower_beats, to_beat):
        if kernel.layer != layer:
            return candidates(kernel, emitter, follower_beats, to_beat)
        every = candidates(kernel, emitter, follower_beats, lambda: math.inf)
        return sorted(every, key=lambda tiling: cost.estimate(tiling).total)[: rank + 1][-1:]

    with patch.object(tile_search, "candidates", forced):
        return systolica.estimate(model, config).cycles
