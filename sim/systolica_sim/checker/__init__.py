"""The static checker: it proves, without running it, that a program halts and that its results
do not depend on timing."""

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
from .hazards import hazards, match_weights
from .messages import mismatches
from .steps import Problem, Step, number
from .unknowns import unknown_shapes, unproved


def check(image: Image, config: Config) -> list[Problem]:
    """Everything that is wrong with a program, in program order. A sound one gives [].

    An instruction in a loop has each kind of problem once. Where the data decide a branch or an
    instruction's size, the check ends with an `unproved` problem.
    """
    problems: list[Problem] = []
    program = []
    try:
        for located in follow(image.code, config):
            program.append(located)
        if not (program and isinstance(program[-1].instruction, Halt)):
            problems.append(Problem("illegal", len(image.code) // WORD_BYTES, "no halt ends it"))
    except IllegalWord as illegal:
        kind = "range" if illegal.fault in (Fault.INDEX, Fault.BUFFER_ADDRESS) else "illegal"
        problems.append(Problem(kind, illegal.pc, illegal.reason))
    except Endless as endless:
        return [Problem("deadlock", endless.pc, endless.reason)]
    except UnknownBranch as unknown:
        problems.append(Problem("unproved", unknown.pc, unknown.reason))
    steps = number(program)
    problems += _illegal_operands(steps, config)
    problems += unproved(steps)
    if not problems:
        suppliers, problems = match_weights(steps, config)
        # Weights that do not match would show again as a deadlock.
        problems = problems or [p for _, p in deadlocks([steps], config, Topology())]
        problems += hazards(steps, suppliers, image, config)
    elif all(problem.kind == "unproved" for problem in problems):
        first = next((step for step, _ in unknown_shapes(steps)), None)
        known = steps[: steps.index(first)] if first else steps
        problems += hazards(known, match_weights(known, config)[0], image, config)
    return sorted(_first_turns(problems), key=lambda problem: problem.pc)


def check_slice(
    images: Sequence[Image], config: Config, topology: Topology
) -> list[tuple[int, Problem]]:
    """The problems of each chip of a slice, by its number: its own, or else those between chips."""
    checked = cache(partial(check, config=config))  # identical chips are checked once
    problems = [(k, problem) for k, image in enumerate(images) for problem in checked(image)]
    if problems:
        return problems
    steps = cache(lambda code: number(list(follow(code, config))))
    programs = [steps(image.code) for image in images]
    return list(mismatches(programs, topology)) or list(deadlocks(programs, config, topology))


def _first_turns(problems: list[Problem]) -> Iterator[Problem]:
    turns: dict[tuple[int, str], Step | None] = {}
    for problem in problems:
        if turns.setdefault((problem.pc, problem.kind), problem.step) is problem.step:
            yield problem


def _illegal_operands(steps: list[Step], config: Config) -> Iterator[Problem]:
    for step in steps:
        if isinstance(op := step.op, EngineInstruction):
            for broken, reason in operand_rules(op.engine, op, config):
                if broken:
                    yield step.problem("illegal", f"is illegal: {reason}")
            if any(distance == 0 for _, distance in op.after):
                yield step.problem("illegal", "waits at distance 0; the most recent is at 1")
