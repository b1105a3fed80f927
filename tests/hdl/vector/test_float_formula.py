import numpy as np
import pytest

from systolica.ir import INT32, Tensor, VectorOp
from systolica.numerics import formula
from systolica_hdl.isa import Arithmetic, Function
from systolica_hdl.vector.float_formula import TERMS, FloatFormula
from tests.support.bench import Bench

CYCLES = 7
VALUES = np.float32([0, -0.0, 1, -1, 2, 0.5, -2.75, 3e9, np.inf, -np.inf, np.nan])
CHANCES = np.array([6, 2, 8, 4, 4, 3, 3, 1, 1, 1, 1])


@pytest.mark.parametrize("arithmetic", [Arithmetic.FLOAT, Arithmetic.FROM_INTEGER])
@pytest.mark.parametrize("function", [Function.NONE, *list(Function)[Function.TO_INTEGER :]])
def test_an_element_a_cycle(arithmetic, function):
    rng, unit = np.random.default_rng(function), FloatFormula()
    operands = formula.to_bits(rng.choice(VALUES, (6, 60), p=CHANCES / CHANCES.sum()))
    if arithmetic == Arithmetic.FROM_INTEGER:
        operands[0] = rng.integers(-3, 3, 60)
    bench = Bench(unit)
    bench.drive(unit.arithmetic, [arithmetic])
    bench.drive(unit.function, [function])
    for name, values in zip(("source", *TERMS), operands.tolist(), strict=True):
        bench.drive(getattr(unit, name), values)
    results = bench.watch(unit.result.as_signed())
    bench.run(60 + CYCLES)
    lanes = {name: Tensor(name, (60,), INT32) for name in ("source", *TERMS)}
    op = VectorOp(**lanes, arithmetic=arithmetic, function=function)
    expected = formula.run(op, dict(zip(lanes.values(), operands, strict=True)))
    assert results[CYCLES:] == expected.tolist()
    assert len(set(results)) > 1
