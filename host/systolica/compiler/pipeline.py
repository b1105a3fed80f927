"""The compiler's passes in their order. docs/compiler.md explains each.

A model goes down through three IRs: a graph of operators, a list of kernels, and a list of
instructions. Most passes are functions from one of them to the same. `select_kernels` and `lower`
lead from one to the next. Each new IR is verified.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from systolica_hdl.config import Config

from ..ir import Graph
from ..ir.printer import print_graph
from ..ir.verifier import verify
from ..runtime.program import Program
from .codegen.lowering import lower
from .graph.attention import expand_attention, fuse_attention
from .graph.decomposition import decompose
from .graph.dilation import restore_dilations
from .graph.exactness import relax_rounding
from .graph.fusion import merge_floats
from .graph.layout import assign_layouts
from .graph.padding import fold_padding
from .graph.quantization import fuse_quantization
from .graph.segmentation import transpose_scores
from .graph.simplify import add_outputs, add_states, order_branches, remove_dead_nodes
from .graph.support import require_supported
from .graph.tables import fuse_activations, tabulate
from .kernels.concatenations import write_in_place
from .kernels.dot_products import fuse_reductions
from .kernels.narrowing import narrow
from .kernels.program import KernelProgram, print_kernels, verify_kernels
from .kernels.scans import inline_scans
from .kernels.selection import select_kernels
from .kernels.split_k import split_k
from .kernels.transposes import transpose_on_array
from .limits import require_weights
from .machine.hazards import find_dependencies, place_waits
from .machine.ir import MachineProgram, print_listing, print_tasks, verify_tasks
from .machine.linking import link
from .machine.prefetch import prefetch_weights
from .machine.rolling import roll_loops
from .machine.schedule import schedule
from .memory.aliases import remove_copies
from .memory.allocation import allocate, print_placement
from .memory.constants import share_weights
from .memory.epilogues import fuse_epilogues
from .memory.overwriting import overwrite_operands
from .memory.pool import ConstantPool
from .strips.rewriting import run_in_strips

OPERATOR_PASSES = (
    restore_dilations,
    fuse_quantization,
    relax_rounding,
    transpose_scores,
    fuse_attention,
    decompose,
    assign_layouts,
)
PRIMITIVE_PASSES = (add_states, fold_padding, remove_dead_nodes, merge_floats, order_branches)
KERNEL_PASSES = (
    fuse_reductions,
    write_in_place,
    narrow,
    remove_copies,
    split_k,
    share_weights,
    fuse_epilogues,
    run_in_strips,
    overwrite_operands,
    transpose_on_array,
)
MACHINE_PASSES = (find_dependencies, prefetch_weights, schedule, place_waits)

OnPass = Callable[[str, str], None] | None
"""A callback that is given each pass's name, and the printed IR after it."""


def to_primitives(graph: Graph, on_pass: OnPass = None, config: Config | None = None) -> Graph:
    """Run the passes that do not depend on the chip, the batch or the slice.

    `config` changes no result. If the model is refused, the error also lists what that chip lacks.
    """
    verify(graph)
    graph = _Level(verify, print_graph, on_pass).run(OPERATOR_PASSES, graph)
    require_supported(graph, config)
    return graph


def compile_graph(
    model: Graph,
    config: Config,
    *,
    taps: Iterable[str] = (),
    on_pass: OnPass = None,
    programs: int = 1,
    shared: ConstantPool | None = None,
) -> Program:
    """Compile a graph of primitives for one chip.

    The program also returns the outputs of the layers named in `taps`. `programs` is the number of
    different programs in the chip's slice, which share a limit on their length. With a `shared`
    pool, its constants go there, and the caller gives them to the program once the pool is full.
    """
    graph, kernels = _to_kernels(model, config, taps, on_pass, shares_constants=bool(shared))
    kernels = inline_scans(kernels)
    placement = allocate(kernels)
    if on_pass:
        on_pass("allocate", print_placement(placement))

    pool = shared or ConstantPool(config)
    machine_level = _Level(_verify_blocks, _print_blocks, on_pass)
    blocks = machine_level.checked("lower", lower(kernels, placement, programs, pool))
    for rewrite in MACHINE_PASSES:
        blocks = machine_level.checked(rewrite.__name__, list(map(rewrite, blocks)))
    # Rolled loops inside a scan's would multiply the words that software has to follow.
    listing = [line for b in blocks for line in b.listing] if blocks[1:] else roll_loops(blocks[0])
    if on_pass:
        on_pass("roll_loops", print_listing(listing))
    return link(model, graph, placement, listing, b"" if shared else bytes(pool.data), config)


def _to_kernels(
    model: Graph, config: Config, taps: Iterable[str], on_pass: OnPass, *, shares_constants: bool
) -> tuple[Graph, KernelProgram]:
    """The graph after the passes that depend on the chip, and its kernels after theirs."""
    graphs = _Level(verify, print_graph, on_pass)
    graph = graphs.checked("add_outputs", add_outputs(model, taps))
    for rewrite in (expand_attention, tabulate, fuse_activations):
        graph = graphs.checked(rewrite.__name__, rewrite(graph, config))
    graph = graphs.run(PRIMITIVE_PASSES, graph)
    require_supported(graph, config)
    require_weights(graph, config)

    def compile_body(body: Graph) -> KernelProgram:
        body = to_primitives(body, None, config)
        return _to_kernels(body, config, (), None, shares_constants=shares_constants)[1]

    kernels = replace(
        select_kernels(graph, config, compile_body), shares_constants=shares_constants
    )
    kernel_level = _Level(verify_kernels, print_kernels, on_pass)
    return graph, kernel_level.run(KERNEL_PASSES, kernel_level.checked("select_kernels", kernels))


def _verify_blocks(blocks: list[MachineProgram]) -> None:
    for block in blocks:
        verify_tasks(block)


def _print_blocks(blocks: list[MachineProgram]) -> str:
    return "\n\n".join(map(print_tasks, blocks))


IR = TypeVar("IR")


@dataclass(frozen=True)
class _Level(Generic[IR]):
    """Runs passes on one of the IRs, and verifies and reports the result of each."""

    verify: Callable[[IR], None]
    print: Callable[[IR], str]
    on_pass: OnPass

    def checked(self, name: str, ir: IR) -> IR:
        self.verify(ir)
        if self.on_pass:
            self.on_pass(name, self.print(ir))
        return ir

    def run(self, passes: Iterable[Callable[[IR], IR]], ir: IR) -> IR:
        for rewrite in passes:
            ir = self.checked(rewrite.__name__, rewrite(ir))
        return ir
