"""Every operator's examples on the golden model, against the operator's own meaning in numpy.

An operator with an `@example` is tested here with no further change: in floats, quantized if it
has a quantized form, in a batch, and on a slice.
"""

import importlib
import pkgutil
from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import ops
from systolica.compiler.graph.support import float_layers
from systolica.ir import FLOAT32, INT8, Builder, IOTensor, Operator, Primitive, Quantization, Tensor
from systolica.ir.interpreter import interpret
from systolica.ir.operator import EXAMPLES
from systolica.ops.attention import CachedAttention
from systolica.ops.convert import Convert
from systolica.ops.gates import Gated
from systolica.ops.grouped import GroupedGather, QuantizeGroups
from systolica.ops.product import Linear
from tests.support.evaluate import primitives

for module in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"{ops.__name__}.{module.name}")

INPUT = Quantization(INT8, 1 / 40, 5)
BATCH = 3
examples = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.op.name)


def float_graph(example, quantization=None):
    """The example's operator alone, or between quantizations as ONNX's QDQ form has it."""
    builder, inputs, operands = Builder(), [], []
    builder.begin("layer", example.op.name)
    for index, given in enumerate(example.inputs):
        if isinstance(given, np.ndarray):
            operands.append(weights(builder, example, index, given, quantization))
            continue
        x = given if isinstance(given, Tensor) else Tensor(f"x{index}", given, FLOAT32)
        if dequantized := quantization and x is not given:
            x = replace(x, dtype=INT8, quantization=INPUT)
        inputs += [] if x.is_constant else [IOTensor.of(x)]
        operands.append(builder.add(Convert(), x) if dequantized else x)
    results = builder.add_all(example.op, *operands)
    if quantization:
        convert = Convert(quantization=quantization)
        results = [builder.add(convert, y) if y.dtype == FLOAT32 else y for y in results]
    return builder.graph(inputs, [IOTensor.of(y, f"y{k}") for k, y in enumerate(results)])


def weights(builder, example, index, values, quantized):
    if quantized and index == 1 and isinstance(example.op, Linear):
        grid = Quantization(INT8, float(np.abs(values).max()) / 127)
        return Tensor.constant("weights", grid.quantize(values), grid)
    return builder.constant(values)


def random_inputs(graph, count):
    """Floats are normal, and plain integers are 0 or 1, as indices and booleans may be."""
    rng, inputs = np.random.default_rng(0), []
    for x in (each.tensor for each in graph.inputs):
        shape = (count, *x.shape)
        if x.dtype == FLOAT32:
            inputs.append(rng.standard_normal(shape, FLOAT32))
        else:
            low, high = x.quantization.range if x.quantization else (0, 1)
            inputs.append(rng.integers(low, high, shape, x.dtype, endpoint=True))
    return inputs


def meaning(graph, inputs):
    runs = [interpret(graph, *example) for example in zip(*inputs, strict=True)]
    return [np.stack([values[y.tensor] for values in runs]) for y in graph.outputs]


def on_chip(graph, inputs, config, **options):
    result = systolica.run(graph, inputs, config, backend="golden", **options)
    shapes = [(len(inputs[0]), *y.tensor.shape) for y in graph.outputs]
    return list(map(np.reshape, result.outputs.values(), shapes))


TABLE_ERROR = 3e-4
"""What a `Gated` operator promises of its gate."""


def assert_near(graph, found, expected):
    """Quantized results are within a step. A product rounds on the way: its operands to bfloat16,
    or a bias or an LSTM's state to integers, which a 16-bit result shows as more steps."""
    multiplies = any(node.op.macs(*node.inputs) for node in primitives(graph).nodes)
    for y, a, b in zip(graph.outputs, found, expected, strict=True):
        if y.dtype == FLOAT32:
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            error = TABLE_ERROR if any(isinstance(n.op, Gated) for n in graph.nodes) else 1e-5
            np.testing.assert_allclose(
                a, b, rtol=1e-4, atol=scale * (0.02 if multiplies else error)
            )
        else:
            steps = 2 * 16 ** (y.dtype.itemsize - 1) if multiplies else int(bool(y.quantization))
            assert np.abs(a.astype(int) - b).max() <= steps


def assert_batches_and_shards(graph, inputs, config, alone):
    """Only the order of float sums may differ from the runs of one example on one chip."""
    by_channel = {
        x.name: (*[None] * (x.tensor.rank - 1), "model")
        for x in graph.inputs
        if x.tensor.rank > 1 and x.tensor.shape[-1] > 1
    }
    for options in {"batch": BATCH}, {"slice": "2x2", "batch": 1, "partitions": by_channel}:
        for a, b in zip(on_chip(graph, inputs, config, **options), alone, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4 * (a.dtype == FLOAT32), atol=1e-5)


@examples
def test_in_floats(example):
    graph = float_graph(example)
    inputs = random_inputs(graph, BATCH)
    found = on_chip(graph, inputs, "v5e-mini")
    assert_near(graph, found, meaning(graph, inputs))
    assert_batches_and_shards(graph, inputs, "v5e-mini", found)


@examples
def test_quantized(example):
    """On a chip with no floats, unless the operator has no integer form."""
    plain = float_graph(example, INPUT)
    inputs = random_inputs(plain, BATCH)
    (node,) = (node for node in plain.nodes if node.op is example.op)
    reals = interpret(plain, *(x[0] for x in inputs))[node.outputs[0]].astype(float)
    largest = np.abs(reals[np.isfinite(reals)]).max(initial=0)
    graph = float_graph(example, Quantization(INT8, float(np.float32(largest / 100)) or 1.0, -3))
    config = "v5e-mini" if float_layers(primitives(graph)) else "edge-64"
    config = systolica.load_config(config, scalar_unit=True)
    if np.isnan(reals).any():  # which has no quantized value, so keep to positive inputs
        inputs = [np.maximum(x, INPUT.zero_point + 1) for x in inputs]
    found = on_chip(graph, inputs, config)
    assert_near(graph, found, meaning(graph, inputs))
    assert_batches_and_shards(graph, inputs, config, found)


def subclasses(cls):
    for each in cls.__subclasses__():
        yield each
        yield from subclasses(each)


def test_every_operator_that_decomposes_has_an_example():
    shown = {type(example.op) for example in EXAMPLES}
    # These need a cache or grouped weights. tests/host/language compares them with a numpy decoder.
    shown |= {CachedAttention, GroupedGather, QuantizeGroups}
    composites = {
        cls
        for cls in subclasses(Operator)
        if not issubclass(cls, Primitive) and {"decompose", "decompose_quantized"} & set(vars(cls))
    }
    assert {cls for cls in composites if not any(issubclass(s, cls) for s in shown)} == set()
