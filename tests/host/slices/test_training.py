"""Training on a slice: against float64, against the golden model, and to an accuracy."""

import numpy as np
import onnx
import pytest

from systolica import SystolicaError, Trainer
from systolica.api import verify
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.slices import digits, exact_step, gradient_error
from tests.support.tools import tool

GRADIENT_BOUND = 0.01
(X, LABELS), HELD_OUT = digits()


@pytest.mark.parametrize(
    ("sizes", "activation", "loss", "slice"),
    [
        ([64, 32, 10], "relu", "cross_entropy", "2x2"),
        ([64, 19, 11, 10], "tanh", "cross_entropy", "2x4"),
        ([64, 9, 3], "sigmoid", "squared_error", "1x1"),
    ],
)
def test_gradients_and_updates_match_float64(sizes, activation, loss, slice):
    x, targets = X[:45], LABELS[:45] if loss == "cross_entropy" else X[:45, 20:23]
    options = {"activation": activation, "loss": loss, "slice": slice, "backend": "golden"}
    with Trainer(sizes, batch=50, **options) as trainer:
        verify(trainer.program)
        for _ in range(2):
            before, step = trainer.parameters, trainer.step(x, targets, 0.25)
            exact_loss, exact = exact_step(before, x, targets, activation)
            assert step.loss == pytest.approx(exact_loss, rel=0.01)
            assert gradient_error(step.gradients, exact) < GRADIENT_BOUND
            for name, after in trainer.parameters.items():
                np.testing.assert_array_equal(after, before[name] - step.gradients[name] / 4)


@pytest.mark.slow
@pytest.mark.parametrize("precise", [False, True])
def test_a_relu_that_rounding_switches_is_the_only_larger_error(precise):
    errors = []
    with Trainer([64, 16, 10], backend="golden", precise=precise) as trainer:
        for part in np.arange(5 * trainer.batch).reshape(5, -1):
            given = trainer.parameters, X[part], LABELS[part], "relu"
            references = [exact_step(*given, same_kinks=same)[1] for same in (True, False)]
            step = trainer.step(X[part], LABELS[part], 0.5)
            errors.append([gradient_error(step.gradients, exact) for exact in references])
    with_same_kinks, plain = np.max(errors, axis=0)
    near, far = (plain, with_same_kinks) if precise else (with_same_kinks, plain)
    assert near < GRADIENT_BOUND < far


@pytest.mark.slow
def test_the_first_steps_on_the_rtl_equal_the_golden_model():
    tool("verilator")
    outcomes = []
    for backend in "verilator", "golden":
        with Trainer([64, 32, 10], batch=32, backend=backend) as trainer:
            losses = [step.loss for step in trainer.epoch(X[:80], LABELS[:80], 0.2)]
            outcomes.append((losses, [each.tobytes() for each in trainer.parameters.values()]))
    assert outcomes[0] == outcomes[1]


@pytest.mark.slow
def test_the_command_saves_a_model_that_has_learnt(command):
    np.save("x.npy", X.reshape(-1, 8, 8))
    np.save("y.npy", LABELS)
    options = ["--backend", "golden", "-o", "digits.onnx", "--epochs", 2, "--rate", 0.5]
    assert "Epoch 2: loss 0." in command("train", "x.npy", "y.npy", "--sizes", "64,32,10", *options)
    onnx.checker.check_model(model := onnx.load("digits.onnx"))
    assert np.mean(run_onnxruntime(model, {"x": HELD_OUT[0]})["y"].argmax(1) == HELD_OUT[1]) > 0.8
    assert "whole numbers" in command("train", "x.npy", "y.npy", "--sizes", "a", *options, status=1)


def test_mistakes_are_named():
    with Trainer([64, 10], batch=8, backend="golden") as trainer:
        for x, targets, message in (
            (X[:4], LABELS[:3], "same examples"),
            (X[:4, :9], LABELS[:4], "has 9 x"),
            (X[:4], LABELS[:4] + 10, "classes from 0 to 9"),
            (X[:4] + np.inf, LABELS[:4], "finite"),
            (X[:9], LABELS[:9], "up to 8 examples"),
        ):
            with pytest.raises(SystolicaError, match=message):
                trainer.step(x, targets, 0.1)
    with pytest.raises(SystolicaError, match="batch of at least 4"):
        Trainer([64, 10], batch=3)
    with pytest.raises(SystolicaError, match="set bfloat16=true"):
        Trainer([64, 10], "edge-64")


@pytest.mark.parametrize(
    ("rate", "message"),
    [("1e39", "not a finite float32"), ("inf", "not a finite float32"), ("1e38", "diverged")],
)
def test_the_command_saves_nothing_if_its_only_step_overflows(rate, message, command, tmp_path):
    np.save("x.npy", 1000 * X[:8])
    np.save("y.npy", LABELS[:8])
    line = f"train x.npy y.npy --sizes 64,10 --backend golden --epochs 1 --rate {rate} -o out.onnx"
    assert message in command(*line.split(), status=1)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("scale", "rate", "name"), [(1e3, 1e38, "weights0"), (1e20, 0, "the loss")]
)
def test_a_trainer_that_diverged_neither_goes_on_nor_saves(scale, rate, name, tmp_path):
    with Trainer([64, 1], batch=8, loss="squared_error", backend="golden") as trainer:
        for attempt in (
            lambda: trainer.step(scale * X[:8], LABELS[:8], rate),
            lambda: trainer.step(X[:8], LABELS[:8], 0.1),
            lambda: trainer.save(tmp_path / "out.onnx"),
        ):
            with pytest.raises(SystolicaError, match=f"diverged: {name} is no longer finite"):
                attempt()
    assert not (tmp_path / "out.onnx").exists()
