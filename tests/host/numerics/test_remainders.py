"""Whole quotients, remainders and powers equal numpy's over the whole range."""

import numpy as np
import pytest

from systolica.ir import Tensor
from systolica.numerics import formula, integer_math, remainders

LEAST, MOST = -(2**31), 2**31 - 1
ENDS = [LEAST, LEAST + 1, MOST, MOST - 1, 2**30, -(2**30), *range(-3, 4)]
SPECIAL = np.float32([0, -0.0, 1, -1, 0.1, 3, -7.5, 3e38, 2e-38, np.inf, -np.inf, np.nan])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def lanes(function, *arrays):
    given = {Tensor("x", x.shape, x.dtype): x for x in arrays}
    result = function(*given)
    assert all(len(op.operands) <= 2 for op in result.in_order())
    return formula.run(result, {x: given.get(x, x.data) for x in result.tensors()})


def pairs(special, drawn):
    """Every two special values, and then the drawn ones."""
    grid = np.reshape(np.meshgrid(special, special), (2, -1))
    return np.concatenate([grid, drawn], axis=1)


def integers(count=20_000):
    """Of all lengths. A third of the dividends are within one of a multiple of their divisor."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(LEAST, MOST, (2, count)) >> rng.integers(0, 31, (2, count))
    a[::3] = np.clip(a - np.fmod(a, b) + rng.integers(-1, 2, count), LEAST, MOST)[::3]
    return pairs(ENDS, [a, b])


def divided(program, **options):
    def function(a, b):
        parts = remainders.divisor_shift(b), remainders.divisor_inverse(b)
        return program(a, b, *parts, **options)

    return lanes(function, *integers())


def test_integer_quotients():
    a, b = integers()
    expected = np.minimum(abs(a) // abs(b) * np.sign(a * b), MOST)
    np.testing.assert_array_equal(divided(remainders.integer_quotient), expected)


@pytest.mark.parametrize("floors, meaning", [(True, np.mod), (False, np.fmod)])
def test_integer_remainders(floors, meaning):
    found = divided(remainders.integer_remainder, floors=floors)
    np.testing.assert_array_equal(found, meaning(*integers()))


@pytest.mark.parametrize("floors, meaning", [(True, np.mod), (False, np.fmod)])
def test_float_remainders(floors, meaning):
    rng = np.random.default_rng(0)
    any_bits = np.frombuffer(rng.bytes(32_000), np.float32).reshape(2, -1)
    drawn = np.concatenate([any_bits, rng.standard_normal((2, 4000), np.float32)], axis=1)
    a, b = formula.flush(pairs(SPECIAL, drawn))
    found = lanes(lambda a, b: remainders.float_remainder(a, b, floors=floors), a, b)
    found, expected = formula.from_bits(found), meaning(a, b)
    normal = formula.flush(np.fmod(a, b)) == np.fmod(a, b)  # the chip has no subnormals
    compared = (normal & (formula.flush(expected) == expected)) | np.isnan(expected)
    np.testing.assert_array_equal(found[compared], expected[compared])
    assert np.array_equal(*(np.signbit(x[expected == 0]) for x in (found, expected)))


def test_integer_powers_saturate():
    bases, exponents = np.array([*ENDS, 7, -46341]), [*range(-3, 36), 100, 101]
    for n in exponents:
        exact = [x**n if n >= 0 else x**-n * (abs(x) == 1) for x in bases.tolist()]
        expected = [min(max(y, LEAST), MOST) for y in exact]
        assert lanes(integer_math.power, bases, np.array(n)).tolist() == expected
        assert lanes(lambda x, n=n: integer_math.power(x, n), bases).tolist() == expected
