"""Compilation for a slice: shard the model, and run the pipeline for each different chip."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError

from ..ir import Graph
from ..runtime.mesh import Mesh, Partitions
from ..runtime.program import Program
from ..runtime.slice_program import SliceProgram
from .graph import simplify
from .graph.plan import chosen_plan, describe, given_plan
from .graph.sharding import Sharder
from .pipeline import compile_graph


def compile_slice(
    graph_for: Callable[[int], Graph],
    examples: int,
    config: Config,
    mesh: Mesh,
    partitions: Partitions | None,
    *,
    least: int = 1,
    taps: Sequence[str] = (),
    on_pass: Callable[[str, str], None] | None = None,
) -> SliceProgram:
    """Compile a batch of `examples` for the chips of `mesh`.

    `graph_for(n)` is the graph of primitives for n examples, which follow each other along the
    first axis of its inputs and outputs. Without `partitions` the compiler chooses the plan, and
    gives no chip fewer than `least` examples. `on_pass` sees the passes of chip 0.
    """
    config = config.updated({"links": True})
    model = cache(lambda count: simplify.add_outputs(graph_for(count), taps))
    if partitions is None:
        plan = chosen_plan(model(min(least, examples)), examples // least, mesh, config)
    else:
        plan = given_plan(graph_for(examples), mesh, partitions)
    shares = mesh.shards(examples, plan.examples)
    if not shares[-1]:
        batch, ways = f"{examples} examples" if examples > 1 else "1 example", len(shares)
        raise SystolicaError(f"{batch} cannot be split {ways} ways; use a batch of at least {ways}")

    chips: list[Program] = []
    starts = []
    # Chips with as many examples and the same shards of the tensors share one program.
    compiled: dict[tuple[int, int], tuple[Sharder, Program]] = {}
    split_axes = {
        count: Sharder(model(count), plan, mesh, 0).split_axes for count in set(map(len, shares))
    }
    programs = sum(map(mesh.count, split_axes.values()))
    for chip in range(mesh.size):
        share = shares[mesh.index(chip, plan.examples)]
        if (key := (len(share), mesh.index(chip, split_axes[len(share)]))) not in compiled:
            sharder = Sharder(model(len(share)), plan, mesh, chip)
            shown = None if chip else on_pass
            program = compile_graph(sharder.sharded, config, on_pass=shown, programs=programs)
            compiled[key] = sharder, program
        sharder, program = compiled[key]
        first_tap = len(program.outputs) - len(taps)
        chips.append(
            replace(program, outputs=program.outputs[:first_tap], taps=program.outputs[first_tap:])
        )
        # Where this chip's part of each tensor starts: along the first axis, and along the last.
        inputs, outputs, states = (
            [
                (binding.shape[0] // len(share) * share.start if share.start else 0, channel)
                for binding, channel in zip(bindings, channels, strict=True)
            ]
            for bindings, channels in zip(
                (program.inputs, program.outputs, program.states),
                (*sharder.channel_starts, [0] * len(program.states)),
                strict=True,
            )
        )
        starts.append(
            {"inputs": inputs, "outputs": outputs, "taps": outputs[first_tap:], "states": states}
        )

    macs: Counter[str] = Counter()
    for count, chips_with_it in Counter(map(len, shares)).items():
        for node in model(count).nodes:
            macs[node.layer] += chips_with_it * simplify.macs(node)
    layers = tuple(replace(layer, macs=macs[layer.name]) for layer in chips[0].layers)
    summary = describe(plan, mesh)
    return SliceProgram.of(chips, mesh.topology, starts, layers=layers, summary=summary)
