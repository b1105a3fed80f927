"""The static checker: it proves, without running it, that a program halts and that its results do
not depend on timing.

`dynamic` lists the instructions that run. `hazards` finds unordered accesses, `deadlock` finds
engines that wait for each other, and `messages` pairs the sends and receives of a slice. `unknowns`
handles operands that depend on the data.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from systolica_hdl.config import Config
from systolica_hdl.isa import (
    WORD_BYTES,
    Endless,
    EngineInstruction,
    Fault,
    Halt,
    IllegalWord,
    UnknownBranch,
    follow,
)
from systolica_hdl.isa.rules import operand_rules
from systolica_hdl.topology import Topology

from ..device import Image
from .deadlock import deadlocks
from .dynamic import DynamicInstruction, Problem, dynamic_instructions
from .hazards import hazards, match_weights
from .messages import mismatches
from .unknowns import unknown_shapes, unproved


def check(image: Image, config: Config) -> list[Problem]:
    """Everything that is wrong with a program, in program order. A correct one gives [].

    An instruction in a loop has each kind of problem once. Where the data decide a branch or an
    instruction's size, the check ends with an `unproved` problem.
    """
    problems: list[Problem] = []
    executed = []
    try:
        for located in follow(image.code, config):
            executed.append(located)
        if not (executed and isinstance(executed[-1].instruction, Halt)):
            problems.append(Problem("illegal", len(image.code) // WORD_BYTES, "no halt ends it"))
    except IllegalWord as illegal:
        kind = "range" if illegal.fault in (Fault.INDEX, Fault.BUFFER_ADDRESS) else "illegal"
        problems.append(Problem(kind, illegal.pc, illegal.reason))
    except Endless as endless:
        return [Problem("deadlock", endless.pc, endless.reason)]
    except UnknownBranch as unknown:
        problems.append(Problem("unproved", unknown.pc, unknown.reason))
    program = dynamic_instructions(executed)
    problems += _illegal_operands(program, config)
    problems += unproved(program)
    if not problems:
        suppliers, problems = match_weights(program, config)
        # Weights that do not match would show again as a deadlock.
        problems = problems or [p for _, p in deadlocks([program], config, Topology())]
        problems += hazards(program, suppliers, image, config)
    elif all(problem.kind == "unproved" for problem in problems):
        first = next((instruction for instruction, _ in unknown_shapes(program)), None)
        known = program[: program.index(first)] if first else program
        problems += hazards(known, match_weights(known, config)[0], image, config)
    return sorted(_first_iterations(problems), key=lambda problem: problem.pc)


def check_slice(
    images: Sequence[Image], config: Config, topology: Topology
) -> list[tuple[int, Problem]]:
    """The problems of each chip of a slice, by its number: its own, or else those between chips."""
    checked = cache(partial(check, config=config))  # identical chips are checked once
    problems = [(k, problem) for k, image in enumerate(images) for problem in checked(image)]
    if problems:
        return problems
    program_of = cache(lambda code: dynamic_instructions(follow(code, config)))
    programs = [program_of(image.code) for image in images]
    return list(mismatches(programs, topology)) or list(deadlocks(programs, config, topology))


def _first_iterations(problems: list[Problem]) -> Iterator[Problem]:
    """Keep each kind of problem at each word only for the first iteration that has it."""
    first: dict[tuple[int, str], DynamicInstruction | None] = {}
    for problem in problems:
        if first.setdefault((problem.pc, problem.kind), problem.instruction) is problem.instruction:
            yield problem


def _illegal_operands(program: list[DynamicInstruction], config: Config) -> Iterator[Problem]:
    for instruction in program:
        if isinstance(op := instruction.op, EngineInstruction):
            for broken, reason in operand_rules(op.engine, op, config):
                if broken:
                    yield instruction.problem("illegal", f"is illegal: {reason}")
            if any(distance == 0 for _, distance in op.after):
                yield instruction.problem("illegal", "waits at distance 0; the most recent is at 1")
