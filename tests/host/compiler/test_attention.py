"""Fused attention, and transpositions by the array, on the golden model."""

import numpy as np
import pytest

import systolica
from systolica.compiler.pipeline import to_primitives
from systolica.ir import FLOAT32, Builder, IOTensor, Tensor
from systolica.ir.interpreter import interpret
from systolica.numerics import float_math, formula
from systolica.ops.division import Div
from systolica.ops.elementwise import ADD, MUL
from systolica.ops.fused_attention import FusedAttention
from systolica.ops.matmul import MatMul
from systolica.ops.movement import transpose
from systolica.ops.softmax import Softmax
from systolica_hdl.isa import MatrixMultiply, decode

QUERIES, KEYS, CHANNELS = 260, 270, 6
MINI = systolica.PRESETS["v5e-mini"]


def attention(heads, mask=None, scale=MUL, also_weights=False):
    """Operands come as a model has them, with the tokens before the heads."""
    builder = Builder()
    builder.begin("scores", "MatMul")
    sizes = {"q": QUERIES, "k": KEYS, "v": KEYS}
    inputs = [Tensor(name, (1, n, heads, CHANNELS), FLOAT32) for name, n in sizes.items()]
    orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
    q, k, v = (transpose(builder, x, order) for x, order in zip(inputs, orders, strict=True))
    scores = builder.add(scale, builder.add(MatMul(), q, k), builder.constant(0.7, FLOAT32))
    if isinstance(mask, tuple):
        inputs.append(Tensor("mask", mask, FLOAT32))
        scores = builder.add(ADD, inputs[-1], scores)
    elif mask is not None:
        scores = builder.add(ADD, scores, builder.constant(mask, FLOAT32))
    weights = builder.add(Softmax(3), scores)
    builder.begin("mean", "MatMul")
    outputs = [transpose(builder, builder.add(MatMul(), weights, v), (0, 2, 1, 3))]
    outputs += [weights] * also_weights
    return builder.graph(map(IOTensor.of, inputs), map(IOTensor.of, outputs), free_layout=True)


def is_fused(graph):
    return any(isinstance(node.op, FusedAttention) for node in to_primitives(graph).nodes)


def draw(graph, examples=1):
    """Values that bfloat16 holds, so that only the weights are rounded."""
    rng = np.random.default_rng(0)
    shapes = ((examples, *x.tensor.shape[1:]) for x in graph.inputs)
    return [(rng.integers(-40, 40, shape) / 32).astype(np.float32) for shape in shapes]


def assert_attends(graph, inputs, config, **options):
    found = systolica.run(graph, inputs, config, backend="golden", **options).output
    for k, example in enumerate(found):
        expected = interpret(graph, *(x[k : k + 1] for x in inputs))[graph.outputs[0].tensor]
        np.testing.assert_allclose(example, expected[0], atol=0.004)


CAUSAL = np.triu(np.full((QUERIES, KEYS), -np.inf), 1)


@pytest.mark.parametrize(
    ("heads", "mask", "scale", "keys"),
    [
        (2, None, MUL, {"buffer_bytes": 4 << 20}),  # whole
        (3, CAUSAL, Div(), {"buffer_bytes": 1 << 20}),  # a head at a time
        (2, (1, 1, 1, KEYS), MUL, {}),  # in blocks of queries
        (1, (1, 1, QUERIES, KEYS), MUL, {"buffer_bytes": 64 << 10}),  # in external memory
        (1, None, MUL, {"transposer": False}),
    ],
)
def test_it_equals_the_unfused_meaning(heads, mask, scale, keys):
    graph = attention(heads, mask, scale)
    assert is_fused(graph)
    assert_attends(graph, draw(graph), MINI.updated(keys))


@pytest.mark.parametrize("options", [{"batch": 2}, {"slice": "2x2", "batch": 2}])
def test_in_a_batch_and_on_a_slice(options):
    graph = attention(1, (1, 1, 1, KEYS))
    assert_attends(graph, draw(graph, 2), MINI, **options)


def test_the_scores_stay_on_the_chip():
    program = systolica.compile(attention(4), MINI)
    assert program.image.work_bytes == 0 and MINI.buffer_bytes < 4 * QUERIES * KEYS * 4


def test_a_nan_reaches_its_query_alone():
    graph = attention(1)
    inputs = draw(graph)
    inputs[0][0, 7, 0, 0] = np.nan
    found = systolica.run(graph, inputs, MINI, backend="golden").output[0, :, 0]
    assert np.isnan(found[7]).all() and np.isfinite(np.delete(found, 7, 0)).all()


def test_weights_that_the_model_returns_are_not_fused_away():
    assert not is_fused(attention(1, also_weights=True))


def test_the_rough_exponential():
    x = Tensor("x", (), FLOAT32)
    values = np.append(-np.geomspace(1e-6, 80, 20_000), [0, -200, -np.inf]).astype(np.float32)
    found = formula.from_bits(formula.run(float_math.rough_exp(x, 0.0), {x: values}))
    np.testing.assert_allclose(found, np.exp(values), rtol=8e-4, atol=1e-37)


WIDE = systolica.load_config("v5e-mini", array_size=32, buffer_bytes=1 << 20, wide_rows=True)


@pytest.mark.parametrize(
    ("shape", "order", "dtype", "config"),
    [
        ((1, 3, 1001), (0, 2, 1), np.int8, "edge-256"),
        ((2, 3, 40, 41), (0, 2, 3, 1), np.float32, WIDE),
        ((1, 2, 3001), (0, 2, 1), np.int16, "edge-256"),
        ((1, 70, 45), (0, 2, 1), np.uint8, "v5e-mini"),
        ((2, 250, 37), (0, 2, 1), np.float32, WIDE),
        ((1, 120, 3, 33), (0, 3, 2, 1), np.int32, WIDE),
        ((1, 250, 40), (0, 2, 1), np.int16, WIDE.updated({"buffer_bytes": 64 << 10})),
    ],
)
def test_the_array_transposes_any_bits(shape, order, dtype, config):
    builder, x = Builder(), Tensor("x", shape, np.dtype(dtype))
    builder.begin("transpose", "Transpose")
    graph = builder.graph([IOTensor.of(x)], [IOTensor.of(transpose(builder, x, order))])
    values = np.frombuffer(np.random.default_rng(0).bytes(x.size * x.dtype.itemsize), dtype)
    result = systolica.run(graph, values.reshape(shape), config, backend="golden")
    assert result.output.tobytes() == values.reshape(shape).transpose(order).tobytes()
    ops = decode(result.program.image.code, result.program.config)
    assert any(isinstance(each.instruction, MatrixMultiply) for each in ops)
    assert systolica.estimate(result.program).cycles < 0.75 * x.size
