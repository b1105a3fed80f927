"""Training ONNX models: gradients against onnxruntime's slopes, optimizers, and checkpoints."""

import csv
from copy import deepcopy

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import systolica
from systolica import SystolicaError, Trainer
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.slices import digits
from tests.support.tools import tool
from tests.support.trainable_models import small_cnn, small_transformer

(PIXELS, LABELS), _ = digits()
IMAGES = PIXELS.reshape(-1, 1, 8, 8).astype(np.float32)
TEXT = np.random.default_rng(0).integers(0, 20, (40, 7))
CASES = {
    "cnn": (small_cnn, IMAGES, LABELS),
    "transformer": (small_transformer, TEXT[:, :-1], TEXT[:, 1:]),
}


def saved(model, folder):
    onnx.save(model, path := folder / "model.onnx")
    return path


def runtime_loss(model, parameters, x, labels):
    model = deepcopy(model)
    for tensor in model.graph.initializer:
        if tensor.name in parameters:
            tensor.CopyFrom(
                numpy_helper.from_array(parameters[tensor.name].astype("f4"), tensor.name)
            )
    (scores,) = run_onnxruntime(model, {"x": x}).values()
    scores = scores.astype(float) - np.logaddexp.reduce(scores.astype(float), -1, keepdims=True)
    return -np.take_along_axis(scores, labels[..., None], -1).mean()


@pytest.mark.parametrize(("name", "count"), [("cnn", 7), ("transformer", 16)])
def test_each_gradient_is_the_slope_of_the_runtimes_loss(name, count, tmp_path):
    make, x, labels = CASES[name]
    model, x, labels = make(), x[:7], labels[:7]
    with Trainer(saved(model, tmp_path), batch=8, backend="golden") as trainer:
        systolica.verify(trainer.program)
        before, step = trainer.parameters, trainer.step(x, labels, 0.5)
        trainer.save(tmp_path / "after.onnx")
        after = trainer.parameters
    assert len(before) == count  # and so no mask, shape or statistic
    assert step.loss == pytest.approx(runtime_loss(model, {}, x, labels), rel=0.01)
    for key, gradient in step.gradients.items():
        size = np.linalg.norm(gradient)
        ahead, behind = ({key: before[key] + way * gradient / size} for way in (0.01, -0.01))
        rise = runtime_loss(model, ahead, x, labels) - runtime_loss(model, behind, x, labels)
        assert rise / 0.02 == pytest.approx(size, rel=0.02, abs=1e-4), key
    found = runtime_loss(onnx.load(tmp_path / "after.onnx"), {}, x, labels)
    assert found == runtime_loss(model, after, x, labels) != runtime_loss(model, {}, x, labels)


def test_a_model_of_one_example_takes_turns(tmp_path):
    steps = []
    for batch in ("batch", 1):
        with Trainer(
            saved(small_cnn(batch), tmp_path), batch=3, slice="1x1", backend="golden"
        ) as t:
            steps.append(t.step(IMAGES[:3], LABELS[:3], 0.1))
    for name, gradient in steps[0].gradients.items():
        assert np.linalg.norm(steps[1].gradients[name] - gradient) < 0.01 * np.linalg.norm(gradient)


@pytest.mark.parametrize(
    "how", [{"momentum": 0.8, "weight_decay": 0.1}, {"optimizer": "adamw", "weight_decay": 0.2}]
)
def test_the_optimizers_follow_their_formulas(how):
    with Trainer([64, 140, 10], batch=8, backend="golden", **how) as trainer:
        w = {name: x.astype(float) for name, x in trainer.parameters.items()}
        first, second = dict.fromkeys(w, 0), dict.fromkeys(w, 0)
        # Each chip holds a quarter of the weights, and of what the optimizer remembers.
        held = sum(s.shape[0] for s in trainer.program.chips[0].states if "bucket" in s.name)
        assert held <= (2 + ("optimizer" in how)) * (sum(x.size for x in w.values()) / 4 + 2)
        for t in (1, 2, 3):
            for name, g in trainer.step(
                PIXELS[t : t + 8], LABELS[t : t + 8], 0.05
            ).gradients.items():
                if "momentum" in how:
                    first[name] = 0.8 * first[name] + g + 0.1 * w[name]
                    w[name] = w[name] - 0.05 * first[name]
                else:
                    first[name] = 0.9 * first[name] + 0.1 * g
                    second[name] = 0.999 * second[name] + 0.001 * g.astype(float) ** 2
                    size = np.sqrt(second[name] / (1 - 0.999**t)) + 1e-8
                    w[name] = w[name] * 0.99 - 0.05 * first[name] / (1 - 0.9**t) / size
        for name, found in trainer.parameters.items():
            np.testing.assert_allclose(found, w[name], atol=2e-5)


def test_resuming_gives_the_bits_of_not_stopping(command, tmp_path):
    np.save("x.npy", IMAGES[:10])
    np.save("y.npy", LABELS[:10])
    line = ["train", "x.npy", "y.npy", "--model", saved(small_cnn(), tmp_path), "--batch", 4]
    line += ["--optimizer", "adamw", "--slice", "1x1", "--backend", "golden"]
    command(*line, "--epochs", 3, "-o", "whole.onnx", "--log", "whole.csv", "--plot", "loss.svg")
    line += ["--checkpoint", "state.npz"]
    command(*line, "--steps", 4, "-o", "part.onnx")
    assert "--resume" in command(*line, "-o", "other.onnx", status=1)
    line += ["--resume", "--epochs", 3, "-o", "resumed.onnx", "--log", "resumed.csv"]
    assert "made with batch 4, not 5" in command(*line, "--batch", 5, status=1)
    assert "another network" in command(*line, "--freeze", "constant0", status=1)
    assert "Epoch 3" in command(*line)
    for kind in ("onnx", "csv"):
        assert (tmp_path / f"whole.{kind}").read_bytes() == (
            tmp_path / f"resumed.{kind}"
        ).read_bytes()
    rows = list(csv.DictReader((tmp_path / "whole.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == list("111222333")
    assert "mean loss" in (tmp_path / "loss.svg").read_text()
    (tmp_path / "state.npz").write_bytes((tmp_path / "state.npz").read_bytes()[:-99])
    assert "damaged" in command(*line, status=1)


def test_an_operator_with_no_gradient_is_named_unless_what_comes_before_is_frozen(tmp_path):
    net = Network(["batch", 4])
    hidden = net.add("Atan", net.add("MatMul", "x", net.normal(4, 4)))
    path = saved(net.model(net.add("MatMul", hidden, net.normal(4, 3))), tmp_path)
    with pytest.raises(SystolicaError, match=r"(?s)Atan.*no gradient.*--freeze"):
        Trainer(path, backend="golden")
    with Trainer(path, freeze=["*0"], backend="golden") as trainer:
        assert list(trainer.parameters) == ["constant1"]
    for pattern, message in ("*", "no weight"), ("konstant0", "did you mean 'constant0'"):
        with pytest.raises(SystolicaError, match=message):
            Trainer(path, freeze=[pattern], backend="golden")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_step_on_the_rtl_equals_the_golden_model(name, tmp_path):
    tool("verilator")
    make, x, labels = CASES[name]
    outcomes, path = [], saved(make(), tmp_path)
    for backend in "verilator", "golden":
        with Trainer(path, batch=4, optimizer="adamw", backend=backend) as trainer:
            loss = trainer.step(x[:4], labels[:4], 0.01).loss
            outcomes.append((loss, [each.tobytes() for each in trainer.parameters.values()]))
    assert outcomes[0] == outcomes[1]
