"""Exporting the chip as a folder of Verilog, a C driver and a testbench."""

from pathlib import Path

from systolica_hdl.config import DEFAULT_PRESET, ConfigSource, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.export import TOP, module_name
from systolica_hdl.parts.parameters import require_buildable

from ..api import verify
from ..api.compiling import build_program
from ..api.loading import Model
from ..api.options import OnProgress, Options
from ..demo import digits_graph, held_out_digits
from ..files.outputs import Outputs, PathSource
from ..runtime.tensors import Inputs
from .firmware import driver_files
from .package import file_list, project_files, verilog_files
from .testbench import BENCH, testbench_files

_DEMO_DIGITS = 2


def export_verilog(
    folder: PathSource,
    config: ConfigSource | None = None,
    *,
    model: Model | None = None,
    inputs: Inputs | None = None,
    carry_state: bool = False,
    block: str | None = None,
    prefix: str = TOP,
    split: bool = False,
    on_progress: OnProgress | None = None,
) -> Path:
    """Write the chip's Verilog, its C driver and a testbench. Returns the top module's file.

    The testbench runs `model` on `inputs`, or on a random example; by default it reads two digits.
    `config` is as in `compile`. With `block`, that block's Verilog is all that is written.

    `prefix` is the top module's name and begins every other's, so that chips of two configurations
    can share a design. With `split`, each module has a file of its own.
    """
    options = Options.from_keywords(locals())
    report, top = options.report_progress, module_name(block, prefix)
    if top == BENCH:
        raise SystolicaError(f"{BENCH} is the testbench's name; choose another prefix")
    with Outputs() as staging:
        staged, bench = staging.folder(folder), {}
        if block is None:
            if model is None:
                model = digits_graph()
                inputs = held_out_digits()[0][:_DEMO_DIGITS] if inputs is None else inputs
            program = build_program(model, options, inputs)
            report("making the testbench's vectors", None)
            require_buildable(chip := program.target)
            verify(program)
            bench = testbench_files(program, inputs, carry_state=carry_state, top=top)
        elif model is None and inputs is None:
            chip = load_config(config or DEFAULT_PRESET)
        else:
            raise SystolicaError("a block has no testbench; leave out the block, or the model")
        report("exporting Verilog", None)
        sources = verilog_files(chip, block, prefix, split=split)
        files = sources | (file_list(top, [*sources]) if split or bench else {})
        if bench:
            files |= bench | driver_files(chip) | project_files(chip, top, [*sources], [*bench])
        for file, text in files.items():
            (staged / file).write_text(text, encoding="utf-8")
    return Path(folder, f"{top}.v")
