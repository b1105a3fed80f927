from .boards.board import Board as Board
from .chip import Systolica as Systolica
from .export import verilog as verilog
from .litex_core import add_to_soc as add_to_soc
from .matrix.array import SystolicArray as SystolicArray
from .registers import REGISTERS as REGISTERS
