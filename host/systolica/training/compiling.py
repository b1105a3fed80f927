"""A training step as a program for a slice. The timing model can estimate it without running it."""

import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError, unknown

from ..compiler.pipeline import compile_graph, to_primitives
from ..ir import Graph, Refusal
from ..runtime.mesh import Mesh
from ..runtime.slice_program import SliceProgram
from .networks import Network
from .optimizers import Optimizer
from .step import StepPlan


class CompiledStep(NamedTuple):
    plan: StepPlan
    program: SliceProgram


def compile_step(
    network: Network,
    target: Config,
    mesh: Mesh,
    batch: int,
    optimizer: Optimizer,
    loss: str = "cross_entropy",
    frozen: Sequence[str] = (),
    is_precise: bool = False,
) -> CompiledStep:
    """Parameters that match a pattern in `frozen`, or that have no gradient, are not trained."""
    if batch < mesh.size:
        raise SystolicaError(f"{mesh.size} chips need a batch of at least {mesh.size}")
    trained, rows = _unfrozen(list(network.parameters), frozen), -(-batch // mesh.size)
    while True:
        forward = network.forward(rows, trained)
        turns = -(-rows // _examples_at_once(forward, trained, loss))
        plan = StepPlan(forward, trained, turns, loss, optimizer, mesh, is_precise)
        graph, unused = plan.graph(0)
        if graph.problems:
            raise Refusal(graph.problems)
        if not unused:
            return CompiledStep(plan, _compile_chips(plan, graph, target))
        trained = [name for name in trained if name not in unused]


def _unfrozen(names: list[str], patterns: Sequence[str]) -> list[str]:
    frozen = set[str]()
    for pattern in patterns:
        if not (matches := {n for n in names if n == pattern or fnmatch.fnmatchcase(n, pattern)}):
            raise unknown("parameter", pattern, names)
        frozen |= matches
    return [name for name in names if name not in frozen]


def _examples_at_once(forward: Graph, trained: Sequence[str], loss: str) -> int:
    ends = [x for x in (*forward.inputs, forward.outputs[0]) if x.name not in trained]
    counts, least_rank = {x.tensor.shape[:1] for x in ends}, 1 + (loss == "cross_entropy")
    if len(counts) > 1 or counts == {()} or ends[-1].tensor.rank < least_rank:
        shapes = ", ".join(f"{x.name!r} has {x.tensor.shape}" for x in ends)
        raise SystolicaError(
            f"the model's inputs and first output must count examples along their first "
            f"axis, and any classes lie along its last, but {shapes}"
        )
    return ends[0].tensor.shape[0]


def _compile_chips(plan: StepPlan, first: Graph, target: Config) -> SliceProgram:
    """`first` is chip 0's graph. The loss, the count, the rate and the optimizer's own numbers are
    whole on every chip, and all other tensors are shared out along their first axis."""
    mesh, chips, starts = plan.mesh, [], []
    for chip in range(mesh.size):
        graph = plan.graph(chip)[0] if chip else first
        chips.append(program := compile_graph(to_primitives(graph, None, target), target))
        index = mesh.index(chip, mesh.axes(mesh.axis_names))
        shared = {"inputs": program.inputs[-2:], "outputs": program.outputs[:1]}
        shared["states"] = tuple(s for s in program.states if not s.name.startswith("bucket"))
        starts.append(
            {
                group: [(index * b.shape[0] * (b not in whole), 0) for b in getattr(program, group)]
                for group, whole in shared.items()
            }
        )
    return SliceProgram.of(chips, mesh.topology, starts)
