"""The passes, in their order."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Halt, Segment, encode
from systolica_sim.device import Image

from ..graph import Graph, Port, State
from ..program import Binding, Layer, Program
from . import printing, simplify
from .aliases import remove_copies
from .constants import share_weights
from .expand import expand
from .fusion import fuse
from .hazards import dependencies, place_waits
from .limits import require_weights
from .lowering import lower
from .merging import merge_floats
from .narrowing import narrow
from .placement import place
from .rolling import roll_loops
from .schedule import schedule

IR = TypeVar("IR")

_REWRITES = (
    simplify.add_states,
    simplify.fold_padding,
    simplify.remove_dead_nodes,
    merge_floats,
    simplify.order_branches,
)


def compile_graph(
    graph: Graph,
    config: Config,
    *,
    taps: Iterable[str] = (),
    on_pass: Callable[[str, str], None] | None = None,
    programs: int = 1,
) -> Program:
    """The program that computes `graph` on `config`.

    The outputs of the layers named in `taps` are also left in the output segment. `on_pass` is
    given each pass's name and the printed IR after it. `programs` counts those like it that a
    slice needs, which have a limit together.
    """

    def shown(name: str, result: IR, show: Callable[[IR], str]) -> IR:
        if on_pass:
            on_pass(name, show(result))
        return result

    model = graph
    graph = shown("add_outputs", simplify.add_outputs(graph, taps), printing.print_graph)
    for rewrite in _REWRITES:
        graph = shown(rewrite.__name__, rewrite(graph), printing.print_graph)
    require_weights(graph, config)
    kernels = shown("expand", expand(graph, config), printing.print_operations)

    roots = simplify.storage(graph)
    inputs, outputs = (
        [roots.get(port.tensor, port.tensor) for port in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    ends = (*inputs, *outputs, *(t for state in graph.states for t in (state.before, state.after)))
    kernels = shown("narrow", narrow(kernels, ends, config), printing.print_operations)
    kernels, aliases = remove_copies(kernels, (*inputs, *outputs), graph.states)
    shown("remove_copies", kernels, printing.print_operations)
    kernels = shown("share_weights", share_weights(kernels, config), printing.print_operations)
    placement = place(kernels, inputs, outputs, graph.states, aliases, config)
    fused = fuse(kernels, placement, aliases, graph.states, config)
    if len(shown("fuse", fused, printing.print_operations)) < len(kernels):
        kernels, placement = fused, place(fused, inputs, outputs, graph.states, aliases, config)
    shown("place", placement, printing.print_placement)
    builder = lower(kernels, placement, config, programs)
    tasks = shown("lower", builder.tasks, printing.print_tasks)
    order, after = schedule(tasks, dependencies(tasks, placement.sizes, config), config)
    shown("schedule", [tasks[index] for index in order], printing.print_tasks)
    tasks = shown("place_waits", place_waits(tasks, after, order), printing.print_tasks)

    def bound(port: Port) -> Binding:
        return _binding(port, placement.places[roots.get(port.tensor, port.tensor)].address)

    def carried(state: State) -> Binding:
        port = Port(name=state.before.name, tensor=state.before, dtype=state.before.dtype)
        return replace(bound(port), reset=int(state.reset))

    layers = _layers(model, graph)
    index = {layer.name: number for number, layer in enumerate(layers)}
    listing = [
        (op, index[task.layer]) for task in tasks for op in (*task.prelude, task.instruction)
    ]
    listing = shown("roll_loops", roll_loops(listing, config), printing.print_listing)
    code, owners = [op for op, _ in listing], [layer for _, layer in listing]
    image = Image(
        code=encode([*code, Halt()], config),
        constants=bytes(builder.constants),
        input_bytes=placement.sizes[Segment.INPUT],
        output_bytes=placement.sizes[Segment.OUTPUT],
        work_bytes=placement.sizes[Segment.WORK],
    )
    if (needed := len(image.code) + sum(map(image.size, Segment))) > config.memory_bytes:
        raise SystolicaError(
            f"the program needs {needed:,} bytes of a chip's external memory, and memory_bytes is "
            f"{config.memory_bytes:,}; use a smaller batch, or more chips with --slice"
        )
    return Program(
        config=config,
        image=image,
        inputs=tuple(map(bound, graph.inputs)),
        outputs=tuple(map(bound, graph.outputs[: len(model.outputs)])),
        taps=tuple(map(bound, graph.outputs[len(model.outputs) :])),
        states=tuple(map(carried, graph.states)),
        layers=layers,
        instruction_layers=(*owners, *owners[-1:]),
    )


def _binding(port: Port, offset: int) -> Binding:
    return Binding(
        name=port.name,
        shape=tuple(map(int, port.tensor.shape)),
        dtype=port.dtype.name,
        chip_dtype=port.tensor.dtype.name,
        offset=offset,
        scale=port.scale,
        zero_point=port.zero_point,
        ties_to_even=port.ties_to_even,
    )


def _layers(model: Graph, compiled: Graph) -> tuple[Layer, ...]:
    """The model's layers, then any that only copy an input or a constant to an output."""
    last = {node.layer: node for node in model.nodes}
    last |= {node.layer: node for node in compiled.nodes if node.layer not in last}
    macs = dict.fromkeys(last, 0)
    for node in compiled.nodes:
        macs[node.layer] += simplify.macs(node)
    return tuple(
        Layer(
            name=name,
            operator=model.layers.get(name, type(node).__name__),
            shape=tuple(map(int, node.output.shape)),
            macs=int(macs[name]),
        )
        for name, node in last.items()
    )
