"""Running the static checker on a program, for one chip or for a slice."""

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
    problems = _problems(program)
    if problems:
        lines = problems[:_PROBLEMS_SHOWN]
        if len(problems) > len(lines):
            lines.append(f"and {len(problems) - len(lines)} more")
        raise SystolicaError("\n  ".join(["the program fails the static check:", *lines]))


def _problems(program: Program) -> list[str]:
    if isinstance(program, LanguageProgram):
        # A loop's iterations have a `sync` between them, so one position stands for all.
        names = (entry.name for entry in program.entries)
        return [f"{name}: {problem}" for name in names for problem in _problems(program.at(name))]
    if isinstance(program, SliceProgram):
        images, topology = [chip.image for chip in program.chips], program.topology
        found = checker.check_slice(images, program.config, topology)
        return [f"{topology.name_of(chip)}: {problem}" for chip, problem in found]
    return list(map(str, checker.check(program.image, program.config)))
