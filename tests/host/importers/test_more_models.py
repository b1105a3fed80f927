"""Public models of each kind, on the golden model against the runtime that each names.

The slow ones are in benchmarks/more_models.py.
"""

import numpy as np
import pytest

import systolica
from systolica.api import Session
from systolica.ir import Runtime
from tests.support.more_models import compare, cosine, draw, tflite_reference
from tests.support.needs import model
from tests.support.tools import tool

MICRO, LITERT = Runtime.TFLITE_MICRO, Runtime.LITERT


@pytest.mark.parametrize(
    ("name", "runtime", "steps"),
    [
        ("okay_nabu", MICRO, 40),
        ("mobilenet_v1_uint8", LITERT, 1),
    ],
)
def test_an_integer_model_is_exact(name, runtime, steps):
    program, pairs = compare(model(f"more/{name}.tflite"), "edge-256", steps)
    assert program.runtime == runtime
    assert max(len(np.unique(expected)) for _, expected in pairs) > 16
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "runtime", "spread"),
    [
        ("resnet8_float", MICRO, 60),
        ("kws_hybrid", LITERT, 20),
    ],
)
def test_a_float_model_is_near(name, runtime, spread):
    program, pairs = compare(model(f"more/{name}.tflite"), "v5e-mini", 1, spread)
    assert program.runtime == runtime
    for found, expected in pairs:
        assert cosine(found, expected) >= 0.999


def test_a_wake_word_streams_through_a_session():
    path = model("more/okay_nabu.tflite")
    with Session(path, "edge-64", backend="golden") as session:
        (x,) = draw(session.program, 40)
        (expected,) = tflite_reference(path.read_bytes(), MICRO, [x])
        assert np.ptp(expected)
        for count in (40, 5):
            found = [session.run(frame[None]).output[0] for frame in x[:count]]
            np.testing.assert_array_equal(found, expected[:count], strict=True)
            session.reset()


@pytest.mark.parametrize(("name", "steps"), [("okay_nabu", 8), ("mobilenet_v1_uint8", 1)])
def test_the_rtl_equals_the_golden_model(name, steps):
    tool("verilator")
    program = systolica.compile(model(f"more/{name}.tflite"), "edge-256")
    x = draw(program, steps)
    golden = systolica.run(program, x, carry_state=True, backend="golden")
    # The check also compares the states after each step.
    rtl = systolica.run(program, x, carry_state=True, backend="verilator", check=True)
    np.testing.assert_array_equal(rtl.output, golden.output, strict=True)
