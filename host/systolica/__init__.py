"""Compile models for a Systolica chip, and run them on its RTL or its golden model."""

from typing import TYPE_CHECKING

from systolica_hdl.lazy import lazy_imports

if TYPE_CHECKING:
    from systolica_hdl.config import PRESETS, Config, load_config
    from systolica_hdl.errors import SystolicaError
    from systolica_sim.device import ChipFault, Hang
    from systolica_sim.slices import LinkErrors

    from .api import Divergence, Result, Session, compile, estimate, matmul, run, verify
    from .api.collectives import collective
    from .api.quantizing import quantize
    from .assembly import assemble, disassemble
    from .demo import digits_graph, held_out_digits
    from .handoff import export_verilog, save_c_arrays
    from .report import write_array_page, write_perfetto, write_report
    from .runtime.mesh import Mesh, PartitionSpec
    from .runtime.program import Program
    from .runtime.program_file import load_program, save_program
    from .sweeps import sweep
    from .synthesis import synthesize
    from .training.trainer import Trainer

__all__ = [
    "PRESETS",
    "ChipFault",
    "Config",
    "Divergence",
    "Hang",
    "LinkErrors",
    "Mesh",
    "PartitionSpec",
    "Program",
    "Result",
    "Session",
    "SystolicaError",
    "Trainer",
    "assemble",
    "collective",
    "compile",
    "digits_graph",
    "disassemble",
    "estimate",
    "export_verilog",
    "held_out_digits",
    "load_config",
    "load_program",
    "matmul",
    "quantize",
    "run",
    "save_c_arrays",
    "save_program",
    "sweep",
    "synthesize",
    "verify",
    "write_array_page",
    "write_perfetto",
    "write_report",
]
__getattr__ = lazy_imports(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
