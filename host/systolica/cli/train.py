"""`systolica train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from systolica_hdl.errors import SystolicaError

from ..files.outputs import Outputs
from .options import BackendName, Settings, Wrap, chosen_config

EXAMPLE = """\
systolica train x.npy labels.npy --sizes 64,32,10 --slice 2x2 --backend golden -o digits.onnx
systolica train x.npy labels.npy --model cnn.onnx --optimizer adamw --log loss.csv -o tuned.onnx"""


def command(
    inputs: Annotated[Path, Argument(metavar="X.npy", help="The examples, along the first axis.")],
    targets: Annotated[
        Path, Argument(metavar="TARGETS.npy", help="Classes by number, or values to come near.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.onnx", help="The result.")],
    model: Annotated[
        Path | None, Option(metavar="MODEL.onnx", help="The float model to start from.")
    ] = None,
    sizes: Annotated[
        str | None,
        Option(metavar="N,N,...", help="Or a new perceptron's layers, from the input on."),
    ] = None,
    activation: Annotated[str, Option(metavar="relu|tanh|sigmoid")] = "relu",
    loss: Annotated[str, Option(metavar="cross_entropy|squared_error")] = "cross_entropy",
    epochs: Annotated[int, Option(min=1, help="Passes through the examples.")] = 10,
    steps: Annotated[
        int | None, Option(min=1, help="Stop after so many steps, in place of --epochs.")
    ] = None,
    batch: Annotated[int, Option(min=1, help="Examples in a step, on all chips together.")] = 64,
    optimizer: Annotated[str, Option(metavar="sgd|adamw")] = "sgd",
    rate: Annotated[
        float | None, Option(min=0, help="The learning rate. Default: 0.1, or 0.001 for adamw.")
    ] = None,
    momentum: Annotated[float, Option(help="For sgd.")] = 0.0,
    weight_decay: Annotated[float | None, Option(help="Default: 0, or 0.01 for adamw.")] = None,
    freeze: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Keep the parameters of such names. Repeats."),
    ] = None,
    precise: Annotated[
        bool | None,
        Option(help="Three passes for products before a ReLU or a maximum. Default: with --model."),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE.npz", help="Save the state after each epoch, and at the end."),
    ] = None,
    checkpoint_steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Save it every N steps instead.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint.")] = False,
    log: Annotated[Path | None, Option(metavar="LOSS.csv", help="Write each step's loss.")] = None,
    plot: Annotated[Path | None, Option(metavar="LOSS.png", help="Plot it.")] = None,
    seed: Annotated[int, Option(min=0, help="For the first weights and the order.")] = 0,
    config: Annotated[str, Option(metavar="NAME|FILE.toml", help="Each chip.")] = "v5e-mini",
    settings: Settings = None,
    slice: Annotated[str, Option(metavar="2x4|v5litepod-8", help="The chips.")] = "2x2",
    wrap: Wrap = False,
    backend: Annotated[
        BackendName | None,
        Option(case_sensitive=False, help="Default: verilator when it is present, else amaranth."),
    ] = None,
) -> None:
    """Train or fine-tune a float model on a slice, and save it as ONNX."""
    from ..runtime.mesh import Mesh
    from ..training.loop import train
    from . import console

    if (sizes is None) == (model is None):
        raise SystolicaError("give either --model MODEL.onnx, or a perceptron's --sizes")
    if sizes is not None and not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise SystolicaError(f"--sizes takes whole numbers with commas between, not {sizes!r}")
    with Outputs([inputs, targets, *filter(None, [model])]), console.progress() as report:
        result = train(
            model or list(map(int, str(sizes).split(","))),
            inputs,
            targets,
            output,
            chosen_config(config, settings),
            epochs=epochs,
            steps=steps,
            rate=rate,
            checkpoint=checkpoint,
            checkpoint_steps=checkpoint_steps,
            resume=resume,
            log=log,
            plot=plot,
            on_epoch=lambda number, loss: print(f"Epoch {number}: loss {loss:.4g}"),
            on_progress=report,
            slice=Mesh(slice, wrap=wrap),
            batch=batch,
            activation=activation,
            loss=loss,
            optimizer=optimizer,
            momentum=momentum,
            weight_decay=weight_decay,
            freeze=freeze or (),
            precise=precise,
            seed=seed,
            backend=backend,
        )
    cycles = f", at {result.cycles:,} cycles a step" if result.cycles else ""
    chips = f"a {result.slice} slice, back end {result.backend}"
    weights = f"{result.parameters:,} weights"
    print(console.printable(f"Wrote {output}, with {weights} trained on {chips}{cycles}."))
