"""The ONNX standard's node cases on the golden model. Each passes, or the manual leaves it out."""

import re
from fnmatch import fnmatchcase

import numpy as np
import pytest

import systolica
from systolica import SystolicaError
from tests.support.conformance import MODULES, cases
from tests.support.needs import ROOT

TYPES = "float16 bfloat16 float32 float64 int8 uint8 int16 uint16 int32 int64 bool"
COMPUTED_OPERANDS = """add and_ clip concat div equal gather gemm greater greater_or_equal
layernormalization less less_or_equal matmul max mean min mod mul or_ pow prelu rotaryembedding sub
sum trilu where xor"""

_SECTION = (ROOT / "docs" / "onnx.md").read_text(encoding="utf-8").partition("## Conformance")[2]
LEFT_OUT = re.findall(r"`([\w*]+)`", " ".join(re.findall(r"^\|([^|]*)\|", _SECTION, re.MULTILINE)))
"""Patterns for the names of cases, or of their operators."""


def is_left_out(case):
    names = case.name, *(node.op_type for node in case.model.graph.node)
    return any(fnmatchcase(name, pattern) for name in names for pattern in LEFT_OUT)


def assert_agrees(found, expected, *, multiplies):
    """Integers are equal. The array rounds its operands to bfloat16, and the chip does not round
    to the 16-bit floats that a case may be in."""
    assert found.dtype == expected.dtype
    assert found.shape in (expected.shape, (1, *expected.shape))
    found = found.reshape(expected.shape)
    if "float" not in expected.dtype.name:
        return np.testing.assert_array_equal(found, expected)
    is_coarse = multiplies or expected.dtype.itemsize == 2
    found, expected = found.astype(float), expected.astype(float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, 1e-3, 0.02 * largest + 0.005 if is_coarse else 1e-5)


def check(case, computed, config, saved):
    """Nothing is wrong in silence: a case of another type may pass or be refused."""
    path, inputs = saved(case.with_constants(computed)), case.inputs[:computed]
    narrowed = (np.array_equal(x, x.astype("f"), True) for x in inputs if x.dtype == np.float64)
    if not any(x.size for x in inputs) or not all(narrowed):
        return
    if is_left_out(case):
        with pytest.raises(SystolicaError):
            systolica.compile(path, config)
        return
    try:
        result = systolica.run(path, inputs, config, backend="golden")
    except SystolicaError:
        if all(x.dtype.name in TYPES.split() for x in (*case.inputs, *case.outputs)):
            raise
        return
    for found, expected in zip(result.outputs.values(), case.outputs, strict=True):
        assert_agrees(found, expected, multiplies=result.macs > 0)


def failures(module, computed, config, saved):
    found = {}
    for case in cases(module):
        try:
            check(case, computed, config, saved)
        except (Exception, pytest.fail.Exception) as error:
            found[case.name] = " ".join(repr(error).split())
    return found


@pytest.mark.parametrize("module", MODULES)
def test_with_the_other_operands_as_constants(module, saved):
    assert failures(module, 1, "v5e-mini", saved) == {}


@pytest.mark.parametrize("module", COMPUTED_OPERANDS.split())
def test_with_computed_operands(module, saved):
    assert cases(module) and failures(module, 99, "v5e-mini", saved) == {}


@pytest.mark.parametrize("module", ["convinteger", "matmulinteger", "qlinearconv", "qlinearmatmul"])
def test_integer_products_need_no_floats(module, saved):
    assert cases(module) and failures(module, 1, "edge-64", saved) == {}
