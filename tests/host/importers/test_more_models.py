"""Public models of each kind, on the golden model against the runtime that each names.

The slow ones are in benchmarks/more_models.py.
"""

import numpy as np
import onnx
import pytest

import systolica
from systolica.api import Session
from systolica.importers.tflite.editing import tensor_names
from systolica.importers.tflite.reader import read_model
from systolica.ir import Runtime
from tests.support.more_models import compare, cosine, draw, tflite_reference
from tests.support.needs import model
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.tools import tool

MICRO, LITERT = Runtime.TFLITE_MICRO, Runtime.LITERT


@pytest.mark.parametrize(
    ("name", "runtime", "steps"),
    [
        ("okay_nabu", MICRO, 40),
        ("mobilenet_v1_uint8", LITERT, 1),
        ("conv_16x8", MICRO, 2),
        ("transpose_conv_16x8", MICRO, 2),
        ("detection", MICRO, 1),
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


@pytest.mark.parametrize(
    ("name", "steps"),
    [("okay_nabu", 8), ("mobilenet_v1_uint8", 1), ("conv_16x8", 2), ("detection", 1)],
)
def test_the_rtl_equals_the_golden_model(name, steps):
    tool("verilator")
    program = systolica.compile(model(f"more/{name}.tflite"), "edge-256")
    x = draw(program, steps)
    golden = systolica.run(program, x, carry_state=True, backend="golden")
    # The check also compares the states after each step.
    rtl = systolica.run(program, x, carry_state=True, backend="verilator", check=True)
    for output, expected in golden.outputs.items():
        np.testing.assert_array_equal(rtl.outputs[output], expected, strict=True)


@pytest.mark.parametrize("as_published", [True, False])
def test_every_layer_of_a_keyword_spotter_is_exact(as_published, tmp_path):
    """Its scrambled biases saturate every layer, so it also runs with smaller ones."""
    file = read_model(content := model("more/keyword_svdf.tflite").read_bytes())
    for bias in (x.constant() for x in file.tensors if x.type == "int32" and x.content.size):
        content = content.replace(bias.tobytes(), (bias >> (0 if as_published else 22)).tobytes())
    (path := tmp_path / "model.tflite").write_bytes(content)
    ends = [tensor_names(file)[op.outputs[0]] for op in file.operators]
    program, pairs = compare(path, "edge-64", 40, ends=ends[-1:] if as_published else ends)
    assert program.runtime == MICRO
    assert as_published or sum(len(np.unique(y)) > 16 for _, y in pairs) > len(ends) / 2
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected, strict=True)


def assert_streams_near(path, program, frames, **held):
    """For an ONNX model that takes a frame and a state, and returns a result and the next state."""
    proto, (x, state) = onnx.load(path), program.inputs
    ours = theirs = np.zeros(state.shape, np.float32)
    found, expected = [], []
    for frame in frames:
        y, theirs = run_onnxruntime(proto, {x.name: frame, state.name: theirs, **held}).values()
        inputs = [frame[None], ours.reshape(1, *state.shape)]
        z, ours = systolica.run(program, inputs, backend="golden").outputs.values()
        assert cosine(ours, theirs) >= 0.999
        found.append(z)
        expected.append(y)
    assert np.ptp(expected) > 0.1
    assert cosine(found, expected) >= 0.999


def test_a_noise_suppressor_is_near():
    program = systolica.compile(path := model("more/dtln_float.onnx"), "v5e-mini")
    assert_streams_near(path, program, np.abs(draw(program, 3)[0]))


@pytest.fixture(scope="module")
def voice_detector():
    """Its path, its program, and frames of a hum with harmonics: 64 old samples and 512 new."""
    path, sizes = model("more/silero_vad.onnx"), {"batch": 1, "sequence": 576}
    program = systolica.compile(path, "v5e-mini", constants={"sr": 16000}, sizes=sizes)
    seconds = (512 * np.arange(5)[:, None, None] + np.arange(576)) / 16000
    hum = sum(np.sin(2 * np.pi * 140 * k * seconds) / k for k in range(1, 12)) / 10
    return path, program, hum.astype(np.float32) + draw(program, 5, 0.01)[0]


def test_a_voice_detector_is_near(voice_detector):
    assert_streams_near(*voice_detector, sr=np.array(16000))


def test_a_voice_detector_on_the_rtl_equals_the_golden_model(voice_detector):
    tool("verilator")
    _, program, frames = voice_detector
    inputs = [frames[:1], draw(program, 1, 0.3)[1]]
    golden = systolica.run(program, inputs, backend="golden")
    rtl = systolica.run(program, inputs, backend="verilator")
    for name, expected in golden.outputs.items():
        np.testing.assert_array_equal(rtl.outputs[name], expected, strict=True)
