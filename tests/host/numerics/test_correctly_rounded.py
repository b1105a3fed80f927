"""Quotients, roots and powers from lane operations, against numpy's bit for bit."""

import numpy as np
import pytest

from systolica.ir import FLOAT32, Tensor
from systolica.numerics import correctly_rounded
from systolica.numerics.correctly_rounded import Divisor
from systolica.numerics.formula import flush
from tests.host.numerics.test_float_math import SPECIAL, arguments, lanes
from tests.support.needs import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same_bits(found, expected):
    expected = np.where(np.isnan(expected), np.float32(np.nan), flush(expected))
    np.testing.assert_array_equal(found.view(np.int32), expected.view(np.int32))


def by_constant(a, b):
    parts = correctly_rounded.constant_divisor(b)
    return lanes(lambda a, *parts: correctly_rounded.quotient(a, Divisor(*parts)), a, *parts)


@pytest.mark.parametrize(
    "divide", [lambda a, b: lanes(correctly_rounded.divide, a, b), by_constant]
)
def test_quotients(divide):
    x, whole = arguments(10_000), np.arange(1, 257, dtype=np.float32)
    edges = np.concatenate([SPECIAL, np.float32([1e-45, 1e-38, 1e38, 2 - 2**-23, 0.5, 2, 3])])
    shuffled = np.random.default_rng(0).permutation(x)
    for a, b in (x, shuffled), (x, x.copy()), (edges[:, None], edges), (whole[:, None], whole):
        # Rounding to a subnormal can carry into the least normal number. The chip flushes first.
        exact = a.astype(float) / b
        assert_same_bits(divide(a, b), flush(exact).astype(np.float32))


def test_the_manual_has_the_costs():
    page = (ROOT / "docs" / "floats.md").read_text(encoding="utf-8")
    a, b = (Tensor(name, (), FLOAT32) for name in "ab")
    for row_end, result in (
        ("| Quotient", correctly_rounded.divide(a, b)),
        ("elements share", correctly_rounded.quotient(a, Divisor(b, b, b, b))),
        ("| Square root", correctly_rounded.sqrt(a)),
        ("computed exponents", correctly_rounded.power(a, b)),
    ):
        assert f"{row_end} | {len(result.in_order())} |" in page


def test_square_roots():
    squares = np.arange(4097, dtype=np.float32) ** 2
    near = [np.nextafter(squares, np.float32(way)) for way in (0, np.inf)]
    x = np.concatenate([arguments(10_000), squares, *near, squares * np.float32(2.0**-148)])
    assert_same_bits(lanes(correctly_rounded.sqrt, x), np.sqrt(x))


def test_powers_are_exact_where_they_are_floats_and_else_near():
    x = np.float32([0, 1, -1, 0.25, -0.5, 0.3, 2, -3, 10, 25, 49, 81, 1e19, np.inf, np.nan])
    y = np.float32([0, 1, 2, 3, 7, 10, 100, 300, -1, -2, -100, 0.5, -0.5, 1.5, 2.5, 1.7, np.nan])
    expected = flush(x[:, None].astype(float) ** y)
    columns = [lanes(lambda x, y=each: correctly_rounded.power(x, y), x) for each in y.tolist()]
    is_float = expected == expected.astype(np.float32)
    for found in lanes(correctly_rounded.power, x[:, None], y), np.stack(columns, axis=1):
        np.testing.assert_array_equal(found[is_float], expected[is_float])
        np.testing.assert_allclose(found, expected.astype(np.float32), rtol=1e-5)
    assert lanes(lambda x: correctly_rounded.power(x, 0.75), np.float32([81])) == 27
