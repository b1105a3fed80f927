"""Exporting the chip as a folder of Verilog, a C driver and a testbench."""

from pathlib import Path

from systolica_hdl.config import DEFAULT_PRESET, ConfigSource, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.export import module_name, verilog
from systolica_hdl.parts.parameters import require_buildable

from ..api import verify
from ..api.compiling import build_program
from ..api.loading import Model
from ..api.options import OnProgress, Options
from ..demo import digits_graph, held_out_digits
from ..files.outputs import Outputs, PathSource
from ..runtime.tensors import Inputs
from .firmware import driver_files
from .testbench import testbench_files

_DEMO_DIGITS = 2


def export_verilog(
    folder: PathSource,
    config: ConfigSource | None = None,
    *,
    model: Model | None = None,
    inputs: Inputs | None = None,
    carry_state: bool = False,
    block: str | None = None,
    on_progress: OnProgress | None = None,
) -> Path:
    """Write the chip's Verilog, its C driver and a testbench. Returns the Verilog's path.

    The testbench runs `model` on `inputs`, or on a random example; by default it reads two digits.
    `config` is as in `compile`. With `block`, that block's Verilog is all that is written.
    """
    options = Options.from_keywords(locals())
    report, name = options.report_progress, f"{module_name(block)}.v"
    with Outputs() as staging:
        staged, files = staging.folder(folder), {}
        if block is None:
            if model is None:
                model = digits_graph()
                inputs = held_out_digits()[0][:_DEMO_DIGITS] if inputs is None else inputs
            program = build_program(model, options, inputs)
            report("making the testbench's vectors", None)
            require_buildable(chip := program.target)
            verify(program)
            files = driver_files(chip) | testbench_files(program, inputs, carry_state=carry_state)
        elif model is None and inputs is None:
            chip = load_config(config or DEFAULT_PRESET)
        else:
            raise SystolicaError("a block has no testbench; leave out the block, or the model")
        report("exporting Verilog", None)
        for file, text in (files | {name: verilog(chip, block)}).items():
            (staged / file).write_text(text, encoding="utf-8")
    return Path(folder, name)
