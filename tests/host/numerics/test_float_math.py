"""The functions that are built from lane operations, against the bounds in the manual."""

import math
import re

import numpy as np
import pytest

from systolica.ir import FLOAT32, Tensor
from systolica.numerics import float_math, formula, trigonometry
from systolica.numerics.formula import flush
from tests.support.needs import ROOT

TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max
SPECIAL = np.float32([0, 1e-40, TINY, 1, 100, 3e38, HUGE, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
_erfc = np.vectorize(math.erfc)

EXACT = {
    "exp": np.exp,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x + 0),
    "sqrt": np.sqrt,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: np.maximum(x, -50) / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_by_tanh": lambda x: (
        np.maximum(x, -50) / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "log1p": np.log1p,
    "expm1": np.expm1,
    "softsign": lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))),
    "mish": lambda x: np.maximum(x, -200) * np.tanh(np.logaddexp(x, 0)),
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
PROGRAMS = vars(float_math) | vars(trigonometry)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def lanes(function, *arrays):
    given = {Tensor("x", x.shape, x.dtype): x for x in arrays}
    result = function(*given)
    assert all(len(op.operands) <= 2 for op in result.in_order())
    values = {x: given.get(x, x.data) for x in result.tensors()}
    return formula.from_bits(formula.run(result, values))


def arguments(count=50_000):
    """Floats of every kind, and as many again from each range in which the functions bend."""
    rng = np.random.default_rng(0)
    spans = [rng.uniform(-reach, reach, count).astype(np.float32) for reach in (2, 10, 90)]
    return np.concatenate([SPECIAL, np.frombuffer(rng.bytes(4 * count), np.float32), *spans])


def largest_error(name, x, measure):
    got, wanted = lanes(PROGRAMS[name], x), EXACT[name](flush(x).astype(np.float64))
    rounded = flush(wanted.astype(np.float32))
    special = ~np.isfinite(rounded) | (rounded == 0) & (measure == "relative")
    np.testing.assert_array_equal(got[special], rounded[special])
    # Results this near the ends of the range may underflow or overflow.
    early = (got == 0) & (abs(wanted) < 1.06 * TINY) | np.isinf(got) & (wanted > 0.9999 * HUGE)
    unit = abs(wanted) if measure == "relative" else np.maximum(abs(wanted), 1)
    return (abs(got - wanted) / unit)[~special & ~early].max()


@pytest.mark.parametrize("name", EXACT)
def test_the_manual_has_the_cost_and_the_error_bound(name):
    page = (ROOT / "docs" / "floats.md").read_text(encoding="utf-8")
    row = re.search(rf"^\| `{name}` \| (\d+) \| (\S+) \| (\w+) \|", page, re.MULTILINE)
    assert len(PROGRAMS[name](Tensor("x", (), FLOAT32)).in_order()) == int(row[1])
    assert float(row[2]) / 2 < largest_error(name, arguments(), row[3]) <= float(row[2])


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        ("exp", [0, -np.inf, -3e38, -88], [1, 0, 0, 0]),
        ("reciprocal", [1, -4, np.inf, -np.inf, -0.0], [1, -0.25, 0, -0.0, -np.inf]),
        ("sqrt", [1, 4, -0.0], [1, 2, -0.0]),
        ("rsqrt", [1, 4, np.inf], [1, 0.5, 0]),
        ("log", [1], [0]),
        ("sin", [0, -0.0, 1e-20, np.pi / 2], [0, -0.0, 1e-20, 1]),
        ("cos", [0, np.pi], [1, -1]),
        ("cosh", [0], [1]),
        ("tanh", [np.inf, -10], [1, -1]),
        ("erf", [np.inf, -4], [1, -1]),
        ("sigmoid", [np.inf, 0, -np.inf], [1, 0.5, 0]),
        ("gelu", [1e30, -1e30], [1e30, -0.0]),
        ("gelu_by_tanh", [1e30, -1e30], [1e30, -0.0]),
    ],
)
def test_values_that_are_exact(name, x, y):
    assert lanes(PROGRAMS[name], np.float32(x)).tobytes() == np.float32(y).tobytes()


@pytest.mark.parametrize("name", ["rint", "floor", "ceil", "sign", "absolute", "negative"])
def test_functions_that_are_exact(name):
    x = np.concatenate([arguments(2000), np.float32([0.5, 1.5, -2.5, 2**23 - 0.5, 2**23 + 1])])
    np.testing.assert_array_equal(lanes(getattr(float_math, name), x), getattr(np, name)(flush(x)))


def test_a_selection_keeps_every_bit():
    def smaller(a, b):
        return float_math.select(float_math.less(a, b), a, b)

    a, b = SPECIAL[:, None], SPECIAL
    assert lanes(smaller, a, b).tobytes() == np.where(flush(a) < flush(b), a, b).tobytes()


def test_powers():
    x = np.float32([0, 1, -1, 0.3, -0.7, 2, -3, 11.5, np.inf, np.nan])
    y = np.float32([0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.7, -2.3])
    wanted = x[:, None] ** y
    np.testing.assert_allclose(lanes(float_math.power, x[:, None], y), wanted, rtol=3e-6)
    for exponent, column in zip(y.tolist(), wanted.T, strict=True):
        got = lanes(lambda x, exponent=exponent: float_math.power(x, exponent), x)
        np.testing.assert_allclose(got, column, rtol=3e-6)
