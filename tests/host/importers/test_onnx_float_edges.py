"""Float operators where the last bit, the ends of the range or a NaN decide the result."""

import numpy as np
import onnx
import pytest

import systolica
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.tools import tool
from tests.support.transformer import transformer

NAN, INF = np.nan, np.inf
WHOLE = np.arange(1, 257, dtype=np.float32).reshape(1, 16, 16)
WIDE = np.float32([[1e38, 3.4e38, -2e38, 1e-38, 1.2e-38, 1e-42, 7, 1e-30]])
FLAT_IMAGES = np.broadcast_to(WHOLE.reshape(1, -1, 1, 1)[:, :64], (1, 64, 7, 7)).copy()


@pytest.fixture
def both(saved):
    """The chip's result and onnxruntime's, for the model that `build` makes with `Network.add`."""

    def run(build, x, opset=18, backend="golden"):
        net = Network(x.shape, opset=opset)
        model = net.model(build(net.add))
        model.graph.output[0].ClearField("type")
        (expected,) = run_onnxruntime(model, {"x": x}).values()
        result = systolica.run(saved(model), x, "v5e-mini", backend=backend)
        return result.output.reshape(expected.shape), expected

    return run


def to_integers(add, x):
    return add("Cast", x, to=onnx.TensorProto.INT32)


def pool(**options):
    return lambda add: add("AveragePool", "x", kernel_shape=[3, 7], pads=[1, 3, 2, 0], **options)


EXACT = {
    "floor of a quotient": (lambda add: add("Floor", add("Div", "x", "x")), WHOLE),
    "ends of the range": (lambda add: add("Div", "x", "x"), WIDE),
    "constants at the ends of the range": (lambda add: add("Div", "x", WIDE), WIDE),
    "constant divisor": (lambda add: add("Div", "x", 41.0), 41 * WHOLE),
    "constant dividend": (lambda add: add("Div", 720720.0, "x"), WHOLE),
    "shared divisor": (lambda add: add("Div", "x", add("ReduceMax", "x", [2])), WHOLE),
    "reciprocal": (lambda add: add("Reciprocal", "x"), WHOLE),
    "cast of a root": (lambda add: to_integers(add, add("Sqrt", "x")), WHOLE**2),
    "power of a half": (lambda add: add("Pow", "x", 0.5), WHOLE**2),
    "computed exponent": (lambda add: add("Pow", 3.0, "x"), WHOLE[:, 0, :15]),
    "norm": (lambda add: add("ReduceL2", "x", [3]), FLAT_IMAGES[..., :4].copy()),
    "mean": (lambda add: add("ReduceMean", "x", [2]), np.repeat(WHOLE.reshape(1, -1, 1), 41, 2)),
    "root of a mean that normalizes nothing": (
        lambda add: add("Sqrt", add("Add", add("ReduceMean", "x", [2]), 1.0)),
        WHOLE.reshape(1, -1, 1) ** 2 - 1,
    ),
    "global pool": (
        lambda add: add("GlobalAveragePool", "x"),
        np.repeat(FLAT_IMAGES[..., :1, :1], 41, 3),
    ),
    "pool": (pool(), FLAT_IMAGES),
    "pool that counts padding": (pool(count_include_pad=1), 21 * FLAT_IMAGES),
    "comparison after a function": (
        lambda add: add("Less", add("Tanh", add("Sub", add("Div", "x", 41.0), WHOLE)), 0.0),
        41 * WHOLE,
    ),
    "rounding before a product": (
        lambda add: add("MatMul", add("Floor", add("Div", "x", 41.0)), np.eye(16, dtype="f")),
        41 * WHOLE,
    ),
    "large divisor before a product": (
        lambda add: add("MatMul", add("Div", "x", "x"), np.eye(8, dtype="f")),
        WIDE,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_quotients_and_roots_are_exact(name, both):
    np.testing.assert_array_equal(*both(*EXACT[name]))


def test_the_rtl_rounds_quotients_and_roots_correctly(both):
    tool("verilator")
    x = np.concatenate([WIDE[0], WHOLE[0, 3], [0, INF, NAN]], dtype=np.float32)[None, :, None]
    found, expected = both(
        lambda add: add("Div", "x", add("Sqrt", add("Transpose", "x", perm=[0, 2, 1]))),
        x,
        backend="verilator",
    )
    np.testing.assert_array_equal(found, np.where(abs(expected) < 2.0**-126, 0, expected))


@pytest.mark.parametrize(("fused", "cycles"), [(False, 24_671), (True, 25_741)])
@pytest.mark.slow
def test_a_transformer_keeps_the_fast_approximations(fused, cycles, saved):
    program = systolica.compile(saved(transformer(fused=fused)), "v5e-mini", sizes={"tokens": 16})
    assert systolica.estimate(program).cycles <= 1.01 * cycles


def softmax(add):
    powers = add("Exp", "x")
    return add("Div", powers, add("ReduceSum", powers, [2]))


def rms_normalization(add):
    root = add("Sqrt", add("Add", add("ReduceMean", add("Pow", "x", 2.0), [2]), 1e-6))
    return add("Mul", "x", add("Div", 1.0, root))


@pytest.mark.parametrize("build", [softmax, rms_normalization])
def test_decomposed_normalizations_are_fast_unless_a_rounding_reads_them(build, saved):
    def cycles(last):
        net = Network([1, 16, 48], opset=18)
        path = saved(net.model(net.add(last, build(net.add))))
        return systolica.estimate(path, "v5e-mini").cycles

    assert 1.5 * cycles("Neg") < cycles("Sign")


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("axis", [1, 2])
def test_argmax_with_nan(axis, last, both):
    x = np.random.default_rng(0).choice(np.float32([NAN, -INF, 1, 2]), (1, 200, 4))
    x = x.swapaxes(axis, 2).copy()
    found, expected = both(lambda add: add("ArgMax", "x", axis=axis, select_last_index=last), x)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("build", "opset"),
    [
        (lambda add: add("ReduceLogSumExp", "x", [2]), 18),
        (lambda add: add("ReduceLogSumExp", "x", axes=[-1], keepdims=0), 13),
        (lambda add: add("Add", "x", add("ReduceLogSumExp", np.float32([100, 99]))), 18),
    ],
)
def test_log_sum_exp_does_not_overflow(build, opset, both):
    rows = [[100, 99], [-200, -200], [3e38, -3e38], [INF, 1], [-INF, -INF], [-INF, 1], [NAN, 1]]
    np.testing.assert_allclose(*both(build, np.float32([rows]), opset), rtol=1e-6)


@pytest.mark.parametrize("kind", ["LogSoftmax", "Mish", "Sigmoid", "Softmax", "Softplus"])
def test_other_exponentials_do_not_overflow(kind, both):
    x = np.float32([[[100, 99], [-200, -200], [1e38, -1e38], [1000, 0]]])
    np.testing.assert_allclose(*both(lambda add: add(kind, "x"), x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda add: add(
            "Gemm", np.ones((2, 2), "f"), add("Cast", add("IsNaN", "x"), to=1), "x", beta=0.0
        ),
        lambda add: add("Gemm", "x", np.ones((2, 2), "f"), np.float32([NAN, INF]), beta=0.0),
        lambda add: add("Gemm", "x", np.ones((2, 2), "f"), np.float32([1, 2]), alpha=0.0),
    ],
    ids=["beta=0, computed bias", "beta=0, constant bias", "alpha=0"],
)
def test_gemm_with_a_zero_factor_and_nan(build, both):
    np.testing.assert_array_equal(*both(build, np.float32([[NAN, 1], [2, 3]])))
