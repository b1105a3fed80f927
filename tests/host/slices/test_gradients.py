"""Each operator's gradient, against the slope of its own meaning in numpy."""

from dataclasses import replace

import numpy as np

import systolica.importers.onnx  # noqa: F401 (it brings all operators, with their examples)
from systolica.compiler.pipeline import to_primitives
from systolica.ir import FLOAT32, IOTensor, Tensor, Unsupported
from systolica.ir.interpreter import interpret
from systolica.ir.operator import EXAMPLES, Example
from systolica.ops.matmul import MatMul
from systolica.ops.movement import Slice
from systolica.runtime.mesh import Mesh
from systolica.training.autodiff import Tape
from systolica.training.derivatives import STEPS

NEEDED = """Conv ConvTranspose MatMul MaxPool AveragePool LayerNorm BatchNorm LpNorm Softmax
LogSoftmax Gather Pad Slice Concat Repeat Transpose ReduceSum ReduceMean ReduceMax ReduceLogSumExp
Clip Div Pow Gelu GeluByTanh Sigmoid Tanh Erf HardSwish HardSigmoid LeakyRelu PRelu Elu Selu Mish
Where"""
MORE = [
    Example(MatMul(), ((7,), (2, 7, 3))),
    Example(MatMul(), ((2, 5, 7), (7,))),
    Example(Slice({0: range(1, 8, 3), 1: range(2, 3)}), ((9, 4),)),
]


def gradients(example, rng):
    """The float inputs, a direction for the result, and their gradients. None if it has none."""
    tape, inputs, values = Tape(Mesh("1x1"), 0), [], {}
    for each in example.inputs:
        if isinstance(each, np.ndarray):
            inputs.append(Tensor.constant("constant", each))
        elif isinstance(each, Tensor) and each.dtype != FLOAT32:
            inputs.append(replace(each, data=rng.integers(0, 2, each.shape).astype(each.dtype)))
        else:
            inputs.append(x := Tensor("x", getattr(each, "shape", each), FLOAT32))
            low = (
                0.3
                if example.op.name in ("Log", "Log1p", "Sqrt", "Pow", "Reciprocal", "Div")
                else -4
            )
            values[x] = rng.uniform(low, 4, x.shape).astype(FLOAT32)
    tape.watched.update(values)
    try:
        y, *_ = tape.add_all(example.op, *inputs)
    except Unsupported:
        return None
    if y not in tape.watched:
        return None
    direction = rng.normal(size=y.shape).astype(FLOAT32)
    found = dict(tape.backward(y, Tensor.constant("direction", direction), list(values)))
    if tape.problems:
        return None
    outputs = [IOTensor.of(gradient, str(k)) for k, gradient in enumerate(found.values())]
    graph = to_primitives(tape.graph(map(IOTensor.of, values), outputs))
    computed = interpret(graph, *values.values())
    operands = [values[x].astype(float) if x in values else x.stored for x in inputs]
    pairs = zip(found, graph.outputs, strict=True)
    return operands, direction, {inputs.index(x): computed[y.tensor] for x, y in pairs}


def test_every_gradient_is_the_slope_of_its_operator():
    rng, checked = np.random.default_rng(0), set()
    for example in (*EXAMPLES, *MORE):
        if not (found := gradients(example, rng)):
            continue
        operands, direction, by_index = found
        checked.add(example.op.name)
        for index, gradient in by_index.items():

            def height(step, index=index, example=example, operands=operands, direction=direction):
                y = example.op.evaluate(
                    *(x + step if k == index else x for k, x in enumerate(operands))
                )
                return np.sum((y[0] if isinstance(y, tuple | list) else y) * direction)

            steps = rng.normal(size=(4, *gradient.shape))
            slopes = [(height(1e-6 * step) - height(-1e-6 * step)) / 2e-6 for step in steps]
            expected = [np.sum(gradient * step) for step in steps]
            # Products round their operands to bfloat16.
            error = np.abs(np.subtract(slopes, expected)).max()
            assert error <= 0.02 * np.linalg.norm(gradient) + 1e-6, (example.op, index)
    assert set(NEEDED.split()) <= checked and checked.isdisjoint(STEPS)
