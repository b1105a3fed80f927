"""Running the static checker on a program, for one chip or for a slice."""

from collections.abc import Sequence

from systolica_hdl.errors import SystolicaError
from systolica_sim import checker

from ..files.outputs import PathSource
from ..runtime.language_program import LanguageProgram
from ..runtime.program import Program
from ..runtime.program_file import load_program
from ..runtime.slice_program import SliceProgram

_PROBLEMS_SHOWN = 10


def verify(program: Program | PathSource) -> None:
    """Refuse a program or a `.tpu` file in which the static checker finds problems."""
    if not isinstance(program, Program):
        program = load_program(program)
    problems: Sequence[object]
    if isinstance(program, SliceProgram):
        images, topology = [chip.image for chip in program.chips], program.topology
        found = checker.check_slice(images, program.config, topology)
        problems = [f"{topology.name_of(chip)}: {problem}" for chip, problem in found]
    elif isinstance(program, LanguageProgram):
        # A loop's iterations have a `sync` between them, so one position stands for all.
        names = [entry.name for entry in program.entries]
        plain = (program.at(name) for name in names)
        found_in = zip(
            names, (checker.check(each.image, each.config) for each in plain), strict=True
        )
        problems = [f"{name}: {problem}" for name, own in found_in for problem in own]
    else:
        problems = checker.check(program.image, program.config)
    if problems:
        lines = [str(problem) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > len(lines):
            lines.append(f"and {len(problems) - len(lines)} more")
        raise SystolicaError("\n  ".join(["the program fails the static check:", *lines]))
