"""The device: its configuration, its RTL as Amaranth components, and its Verilog."""

from typing import TYPE_CHECKING

from .lazy import lazy_imports

if TYPE_CHECKING:
    from .boards.board import Board
    from .chip import Systolica
    from .export import verilog
    from .matrix.array import SystolicArray
    from .registers import REGISTERS

__all__ = ["REGISTERS", "Board", "SystolicArray", "Systolica", "verilog"]
__getattr__ = lazy_imports(__name__, __file__)
