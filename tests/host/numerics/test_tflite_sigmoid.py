"""The prompt forms of the LSTM's functions equal the plain ones, for every int16."""

import numpy as np
import pytest

from systolica.ir import INT16, Tensor, VectorOp
from systolica.numerics import formula, tflite_sigmoid

X = Tensor.constant("x", np.arange(-(1 << 15), 1 << 15).astype(INT16)[:, None])


def results(program):
    return formula.run(program, {x: x.stored for x in program.tensors()})


def test_gates():
    arguments = VectorOp(X), np.array([False, True])
    plain, prompt = tflite_sigmoid.gates(*arguments), tflite_sigmoid.prompt_gates(*arguments)
    np.testing.assert_array_equal(results(prompt), results(plain))


@pytest.mark.parametrize("power", [-16, -13, -12, -11, -6, -5, 0])
def test_tanh(power):
    plain = results(tflite_sigmoid.tanh_of_power(X, power))
    prompt = results(tflite_sigmoid.prompt_tanh_magnitude(VectorOp(X), power))
    np.testing.assert_array_equal(prompt, np.abs(plain))
    flat = np.abs(X.stored * 2.0**power) > tflite_sigmoid.TANH_FLAT_FROM
    assert np.all(prompt[flat] == 32767)
