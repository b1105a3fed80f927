"""The v5e presets: floats, four arrays and the scalar unit, from the host to the RTL."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import systolica
from systolica import SystolicaError
from systolica.importers.matmul import matmul_graph
from tests.support import needs
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.tools import tool
from tests.support.transformer import cosines, sentences, transformer


def on_the_rtl(function, *arguments):
    """Held to the golden model's bits, and the timing model to its cycles."""
    tool("verilator")
    result = function(*arguments, "v5e-mini", backend="verilator", check=True)
    assert systolica.estimate(result.program).cycles == pytest.approx(result.cycles, rel=0.05)
    return result


@pytest.mark.parametrize("dtype", [np.int8, bfloat16, np.float32], ids=lambda t: np.dtype(t).name)
def test_a_large_product_keeps_four_arrays_busy(dtype):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 256, 256))
    result = on_the_rtl(systolica.matmul, a.astype(dtype), b.astype(dtype))
    np.testing.assert_array_equal(result.output, a @ b)
    assert result.utilization >= 0.9
    assert result.notes == ()


def test_mnist():
    x, expected = (np.load(needs.model(f"mnist_float.{end}.npy")) for end in ("input", "expected"))
    found = on_the_rtl(systolica.run, needs.model("mnist_float.onnx"), x).output
    np.testing.assert_array_equal(found.argmax(-1), expected.argmax(-1))


def test_a_small_transformer(saved):
    model, feeds = transformer(fused=False), sentences(2, 16)
    result = on_the_rtl(systolica.run, saved(model), feeds)
    (expected,) = run_onnxruntime(model, feeds).values()
    assert cosines(result.output, expected).min() >= 0.9995
    assert sum(layer.cycles for layer in result.layers) == result.cycles


def test_the_full_chip_is_estimated_near_its_peak():
    weights = np.ones((4096, 4096), bfloat16)
    result = systolica.estimate(matmul_graph((8192, 4096), bfloat16, weights), "v5e")
    assert result.tops == pytest.approx(197, rel=0.05)


def test_matmul_says_what_it_rounds(command):
    np.save("a.npy", np.array([[1 + 2**-8, 1 + 3 * 2**-8, np.nan]], ">f4"))
    np.save("b.npy", np.eye(3, dtype=bfloat16))
    printed = command(
        *["matmul", "a.npy", "b.npy", "-o", "c.npy", "--config", "v5e-mini", "--backend", "golden"]
    )
    assert "2 of A's 3 elements were rounded to bfloat16" in printed
    halves = np.float32([[1 + 2**-8], [1 + 3 * 2**-8]])
    result = systolica.matmul(halves, np.ones((1, 1)), "v5e-mini", backend="golden")
    np.testing.assert_array_equal(result.output, np.float32([[1], [1 + 2**-6]]), strict=True)
    with pytest.raises(SystolicaError, match="cannot multiply float32 by int8"):
        systolica.matmul(halves, np.ones((1, 1), np.int8), "v5e-mini", backend="golden")
