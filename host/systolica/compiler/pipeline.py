"""The passes, in their order."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Halt, Segment, encode
from systolica_sim.device import Image

from ..ir import Graph, IOTensor, State
from ..ir.printer import print_graph
from ..ir.verifier import verify
from ..runtime.program import Binding, Layer, Program
from . import printing
from .codegen.lowering import lower
from .graph import simplify
from .graph.decomposition import decompose
from .graph.exactness import relax_rounding
from .graph.fusion import merge_floats
from .graph.layout import assign_layouts
from .graph.quantization import fuse_quantization
from .graph.support import require_supported
from .kernels.narrowing import narrow
from .kernels.selection import select_kernels
from .limits import require_weights
from .machine.hazards import dependencies, place_waits
from .machine.rolling import roll_loops
from .machine.schedule import schedule
from .memory.aliases import remove_copies
from .memory.allocation import place
from .memory.constants import share_weights
from .memory.epilogues import fuse

IR = TypeVar("IR")

OnPass = Callable[[str, str], None] | None
"""It is given each pass's name, and the printed IR after it."""

_TO_PRIMITIVES = (fuse_quantization, relax_rounding, decompose, assign_layouts)
_REWRITES = (
    simplify.add_states,
    simplify.fold_padding,
    simplify.remove_dead_nodes,
    merge_floats,
    simplify.order_branches,
)


def _checked(name: str, graph: Graph, on_pass: OnPass) -> Graph:
    verify(graph)
    if on_pass:
        on_pass(name, print_graph(graph))
    return graph


def to_primitives(graph: Graph, on_pass: OnPass = None) -> Graph:
    """The passes that do not depend on the chip, the batch or the slice."""
    verify(graph)
    for rewrite in _TO_PRIMITIVES:
        graph = _checked(rewrite.__name__, rewrite(graph), on_pass)
    return graph


def compile_graph(
    graph: Graph,
    config: Config,
    *,
    taps: Iterable[str] = (),
    on_pass: OnPass = None,
    programs: int = 1,
) -> Program:
    """The program that computes a graph of primitives on `config`.

    The outputs of the layers named in `taps` are also left in the output segment. `programs` counts
    those like it that a slice needs, which have a limit together.
    """

    def shown(name: str, result: IR, show: Callable[[IR], str]) -> IR:
        if on_pass:
            on_pass(name, show(result))
        return result

    model = graph
    graph = _checked("add_outputs", simplify.add_outputs(graph, taps), on_pass)
    for rewrite in _REWRITES:
        graph = _checked(rewrite.__name__, rewrite(graph), on_pass)
    require_supported(graph, config)
    require_weights(graph, config)
    kernels = shown("select_kernels", select_kernels(graph, config), printing.print_operations)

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
    emitter = lower(kernels, placement, config, programs)
    tasks = shown("lower", emitter.tasks, printing.print_tasks)
    order, after = schedule(tasks, dependencies(tasks, placement.sizes, config), config)
    shown("schedule", [tasks[index] for index in order], printing.print_tasks)
    tasks = shown("place_waits", place_waits(tasks, after, order), printing.print_tasks)

    def bound(port: IOTensor) -> Binding:
        offset = placement.places[roots.get(port.tensor, port.tensor)].address
        return _binding(port, offset, ties_to_even=graph.runtime.ties_to_even)

    def carried(state: State) -> Binding:
        return replace(bound(IOTensor.of(state.before)), reset=int(state.reset))

    layers = _layers(model, graph)
    index = {layer.name: number for number, layer in enumerate(layers)}
    listing = [
        (op, index[task.layer]) for task in tasks for op in (*task.prelude, task.instruction)
    ]
    listing = shown("roll_loops", roll_loops(listing, config), printing.print_listing)
    code, owners = [op for op, _ in listing], [layer for _, layer in listing]
    image = Image(
        code=encode([*code, Halt()], config),
        constants=bytes(emitter.constants),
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


def _binding(port: IOTensor, offset: int, *, ties_to_even: bool) -> Binding:
    grid = port.quantization
    return Binding(
        name=port.name,
        shape=tuple(map(int, port.tensor.shape)),
        dtype=port.dtype.name,
        chip_dtype=port.tensor.dtype.name,
        offset=offset,
        scale=grid.scale if grid else None,
        zero_point=grid.zero_point if grid else 0,
        ties_to_even=bool(grid) and port.dtype.kind == "f" and ties_to_even,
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
            operator=model.layers.get(name, node.op.name),
            shape=tuple(map(int, node.output.shape)),
            macs=int(macs[name]),
        )
        for name, node in last.items()
    )
