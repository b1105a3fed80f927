"""`systolica quantize` and its API."""

import numpy as np
import onnx
import pytest
from PIL import Image

import systolica
from systolica.cli import main
from tests.support import needs
from tests.support.architectures import encoder
from tests.support.onnx_networks import EXACT, INEXACT, Network, random_network
from tests.support.onnx_normalizations import ARITHMETIC, NORMALIZATIONS
from tests.support.onnx_runtime import run_onnxruntime


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["quantize", *map(str, arguments)])
    return stop.value.code


def test_mnist_keeps_its_classes(tmp_path, capsys):
    samples, output = needs.model("mnist_float.input.npy"), tmp_path / "int8.onnx"
    assert command(needs.model("mnist_float.onnx"), "-i", samples, "-o", output) == 0
    assert "same top class 100.0%" in capsys.readouterr().out
    found = systolica.run(output, np.load(samples), backend="golden").output
    np.testing.assert_allclose(found, np.load(needs.model("mnist_float.expected.npy")), atol=1)


@pytest.mark.parametrize("seed", range(6))
def test_the_report_gives_the_error_of_a_model_that_imports(seed, tmp_path):
    net, y = random_network(seed, EXACT + INEXACT)
    onnx.save(model := net.model(y), tmp_path / "float.onnx")
    report = systolica.quantize(tmp_path / "float.onnx", x := net.samples(8), tmp_path / "q.onnx")
    exact, rounded = (
        run_onnxruntime(each, {"x": x})[y] for each in (model, onnx.load(tmp_path / "q.onnx"))
    )
    (error,) = report.outputs
    assert report.samples == 8
    assert error.largest == pytest.approx(np.abs(exact - rounded).max(), rel=1e-3)
    power = np.mean(exact**2) / np.mean((exact - rounded) ** 2)
    assert error.signal_to_noise_db == pytest.approx(10 * np.log10(power), abs=0.1)
    assert error.signal_to_noise_db > 15


@pytest.mark.parametrize("seed", range(2, 5))
def test_normalizations_are_quantized(seed, tmp_path):
    net, y = random_network(seed, NORMALIZATIONS + ARITHMETIC)
    onnx.save(net.model(y), tmp_path / "float.onnx")
    report = systolica.quantize(tmp_path / "float.onnx", net.samples(4), tmp_path / "q.onnx")
    assert report.outputs[0].signal_to_noise_db > 15


@pytest.mark.parametrize("opset", [14, 17])
def test_every_integer_preset_runs_a_quantized_encoder(opset, tmp_path):
    model, feeds = encoder(opset=opset, layers=1)
    onnx.save(model, tmp_path / "float.onnx")
    report = systolica.quantize(tmp_path / "float.onnx", feeds, path := tmp_path / "q.onnx")
    assert report.outputs[0].signal_to_noise_db > 20
    (expected,) = run_onnxruntime(model, feeds).values()
    for preset in "tiny", "ulx3s":
        found = systolica.run(path, feeds, preset, backend="golden").output
        assert np.mean((found - expected) ** 2) < np.mean(expected**2) / 100


def test_a_chip_without_float_rounding_is_a_step_off_at_most_and_says_so(folder, capsys):
    net = Network([1, 3, 6, 6])
    x = net.rounded("x", 2**-5)  # with these scales, many sums lie on a tie
    weights = net.add("DequantizeLinear", net.rng.integers(-3, 4, (6, 9), np.int8), 0.25)
    onnx.save(model := net.model(net.rounded(net.add("MatMul", x, weights), 2**-4)), "q.onnx")
    (expected,) = run_onnxruntime(model, {"x": (x := net.samples())}).values()
    for preset, steps in ("ulx3s", 1), ("tiny", 0):
        found = systolica.run("q.onnx", x, preset, backend="golden").output
        assert np.abs(found - expected).max() == steps / 16
        for words in "compile -o q.tpu", "run -i x.npy --backend golden":
            with pytest.raises(SystemExit):
                main([*words.split(), "q.onnx", "--config", preset])
            assert ("may be one step off" in capsys.readouterr().out) == bool(steps)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, shape in (("fixed", [1, 3, 6, 6]), ("open", ["batch", 3, "height", "width"])):
        net = Network(shape)
        x = net.add("Conv", "x", net.normal(4, 3, 3, 3))
        x = net.add("BatchNormalization", x, *net.normal(3, 4), 1 + net.normal(4) ** 2)
        onnx.save(net.model(net.add("HardSwish", x)), f"{name}.onnx")
    onnx.save(net.model(net.add("Det", x)), "det.onnx")
    np.save("x.npy", samples := net.normal(2, 3, 6, 6))
    np.save("bytes.npy", samples.astype(np.int8))
    np.save("nan.npy", samples * np.nan)
    np.save("nhwc.npy", samples.transpose(0, 2, 3, 1))
    (tmp_path / "photos").mkdir()
    for name in ("a.png", "b.JPG"):
        Image.fromarray(net.rng.integers(256, size=(9, 8, 3), dtype=np.uint8)).save(
            f"photos/{name}"
        )
    return tmp_path


def test_pictures(folder, capsys):
    assert command("fixed.onnx", "-i", "photos", "--scaling", "0..255", "-o", "q.onnx") == 0
    assert "2 samples" in capsys.readouterr().out
    program = systolica.compile("q.onnx")
    assert program.inputs[0].scale == pytest.approx(0.9, abs=0.1)
    # The normalization is in the weights, and HardSwish, spelled out by onnxruntime, is one table.
    assert [layer.operator for layer in program.layers] == ["Conv", "Mul", "Transpose"]


def test_samples_fix_symbolic_sizes(folder, capsys):
    assert command("open.onnx", "-i", "x.npy", "-o", "q.onnx") == 0
    assert systolica.compile("q.onnx").inputs[0].shape == (1, 3, 6, 6)
    assert command("q.onnx", "-i", "x.npy", "-o", "again.onnx") == 1
    assert "already quantized" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "samples", "words"),
    [
        ("fixed.onnx", "photos", "--scaling"),
        ("fixed.onnx", "bytes.npy", "give floats"),
        ("fixed.onnx", "nan.npy", "NaN"),
        ("fixed.onnx", "nhwc.npy", "takes (samples, 3, 6, 6)"),
        ("x.npy", "x.npy", "nor an ONNX one"),
        ("det.onnx", "x.npy", "Det: not supported"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_file(model, samples, words, folder, capsys):
    before = set(folder.iterdir())
    assert command(model, "-i", samples, "-o", "q.onnx") == 1
    assert words in capsys.readouterr().err
    assert set(folder.iterdir()) == before
