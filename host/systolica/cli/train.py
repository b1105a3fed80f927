"""`systolica train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from systolica_hdl.errors import SystolicaError, require_extra

from ..files.outputs import Outputs
from .options import BackendName, Settings, Wrap, chosen_config

EXAMPLE = """\
systolica train x.npy labels.npy --sizes 64,32,10 --slice 2x2 --backend golden -o digits.onnx"""


def command(
    inputs: Annotated[Path, Argument(metavar="X.npy", help="The examples, along the first axis.")],
    targets: Annotated[
        Path, Argument(metavar="TARGETS.npy", help="Classes by number, or values to come near.")
    ],
    sizes: Annotated[str, Option(metavar="N,N,...", help="The layers' sizes, from the input on.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.onnx", help="The result.")],
    activation: Annotated[str, Option(metavar="relu|tanh|sigmoid")] = "relu",
    loss: Annotated[str, Option(metavar="cross_entropy|squared_error")] = "cross_entropy",
    epochs: Annotated[int, Option(min=1, help="Passes through the examples.")] = 10,
    batch: Annotated[int, Option(min=1, help="Examples in a step, on all chips together.")] = 64,
    rate: Annotated[float, Option(min=0, help="The learning rate.")] = 0.1,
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
    """Train a multilayer perceptron on a slice, and save it as ONNX."""
    from ..files.inputs import read_array
    from ..runtime.mesh import Mesh
    from ..training.trainer import Trainer
    from . import console

    if not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise SystolicaError(f"--sizes takes whole numbers with commas between, not {sizes!r}")
    require_extra("onnx", "saving an ONNX model", "onnx")
    with Outputs([inputs, targets]) as staging, console.progress() as report:
        file, x, y = staging.file(output), read_array(inputs), read_array(targets)
        report("compiling and building", None)
        with Trainer(
            list(map(int, sizes.split(","))),
            chosen_config(config, settings),
            slice=Mesh(slice, wrap=wrap),
            batch=batch,
            activation=activation,
            loss=loss,
            seed=seed,
            backend=backend,
        ) as trainer:
            for epoch in range(epochs):
                losses = []
                for step in trainer.epoch(x, y, rate):
                    losses.append(step.loss)
                    done = epoch + min(1, len(losses) * batch / len(x))
                    report(f"training on {trainer.backend}", done / epochs)
                print(f"Epoch {epoch + 1}: loss {sum(losses) / len(losses):.4g}")
            trainer.save(file)
    cycles = f", at {step.cycles:,} cycles a step" if step.cycles else ""
    chips = f"a {trainer.program.topology} slice, back end {trainer.backend}"
    print(console.printable(f"Wrote {output}, trained on {chips}{cycles}."))
