"""A whole training run: its epochs, its checkpoints, and the files that it leaves."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError, require_extra

from ..api.options import OnProgress
from ..files.inputs import Archive, Inputs, open_inputs, read_array
from ..files.outputs import Outputs, PathSource
from .trainer import Trainer

_PICTURES = (".png", ".svg", ".pdf")


@dataclass(frozen=True, kw_only=True)
class Training:
    """The loss of every step, and the last step's cycles if the RTL ran it."""

    losses: list[float]
    cycles: int | None
    backend: str
    slice: str
    parameters: int


def train(
    model: Sequence[int] | PathSource,
    x: Inputs,
    targets: Any,
    output: PathSource,
    config: ConfigSource = "v5e-mini",
    *,
    epochs: int = 10,
    steps: int | None = None,
    rate: float | None = None,
    checkpoint: PathSource | None = None,
    checkpoint_steps: int | None = None,
    resume: bool = False,
    log: PathSource | None = None,
    plot: PathSource | None = None,
    on_epoch: Callable[[int, float], None] | None = None,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> Training:
    """Train a float ONNX model, or a perceptron of these sizes, and write it to `output` as ONNX.

    It runs for `epochs`, or else for `steps`. `rate` is by default 0.1, or 0.001 for AdamW. A
    `checkpoint` is written after each epoch, or each `checkpoint_steps`, and at the end; with
    `resume`, training goes on from it. `log` gets each step's loss as CSV, and `plot` a picture of
    that. `on_epoch` receives an epoch's number and its mean loss. `options` are those of `Trainer`.
    """
    require_extra("onnx", "saving an ONNX model", "onnx")
    if plot:
        require_extra("sweep", "plotting the loss", "matplotlib")
        if Path(plot).suffix.lower() not in _PICTURES:
            raise SystolicaError(f"a plot's name ends in one of {', '.join(_PICTURES)}")
    if (resume or checkpoint_steps) and not checkpoint:
        raise SystolicaError("name the checkpoint's file too, with --checkpoint")
    if min(epochs, 1 if steps is None else steps, checkpoint_steps or 1) < 1:
        raise SystolicaError("the numbers of epochs and steps must be at least 1")
    report = on_progress or (lambda *_: None)
    with Outputs() as staging:
        model_file = staging.file(output)
        log_file, plot_file = (staging.file(path) if path else None for path in (log, plot))
        if checkpoint and staging.claim(checkpoint).exists() and not resume:
            raise SystolicaError(f"{checkpoint} exists; go on from it with --resume, or remove it")
        x, targets = _in_memory(x), read_array(targets)
        report("compiling and building", None)
        with Trainer(model, config, examples=x, **options) as trainer:
            per_epoch = -(-len(trainer.validated(x, targets)[0]) // trainer.batch)
            total, losses, cycles = steps or epochs * per_epoch, trainer.losses, None
            if resume and checkpoint:
                trainer.restore(checkpoint)
                losses = trainer.losses
            rate = trainer.optimizer.usual_rate if rate is None else rate
            endless = itertools.chain.from_iterable(
                trainer.epoch(x, targets, rate) for _ in itertools.count()
            )
            for step in itertools.islice(endless, max(total - len(losses), 0)):
                done, cycles = len(losses), step.cycles
                report(f"training on {trainer.backend}, at a loss of {step.loss:.4g}", done / total)
                if checkpoint and (done % (checkpoint_steps or per_epoch) == 0 or done == total):
                    trainer.checkpoint(checkpoint)
                if on_epoch and (done % per_epoch == 0 or done == total):
                    latest = losses[(done - 1) // per_epoch * per_epoch :]
                    on_epoch((done - 1) // per_epoch + 1, sum(latest) / len(latest))
            trainer.save(model_file)
            if log_file:
                _write_log(log_file, losses, per_epoch)
            if plot_file:
                _write_plot(plot_file, losses)
            count = sum(values.size for values in trainer.parameters.values())
    slice = str(trainer.program.topology)
    return Training(
        losses=losses, cycles=cycles, backend=trainer.backend, slice=slice, parameters=count
    )


def _in_memory(x: Inputs) -> Any:
    """The inputs as an array or as several, so that no epoch reads their files again."""
    opened = open_inputs(x)
    if isinstance(opened, Archive):
        return dict(opened.arrays)
    return opened[0] if isinstance(opened, list) and len(opened) == 1 else opened


def _write_log(path: Path, losses: Sequence[float], per_epoch: int) -> None:
    rows = (f"{k + 1},{k // per_epoch + 1},{loss:.9g}\n" for k, loss in enumerate(losses))
    path.write_text("".join(["step,epoch,loss\n", *rows]), encoding="utf-8")


def _write_plot(path: Path, losses: Sequence[float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="the batch's mean loss")
    axes.plot(range(1, len(losses) + 1), losses, marker="." if len(losses) < 30 else "")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)
