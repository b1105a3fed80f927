"""What goes into someone else's design: the Verilog, a C driver, programs and a testbench."""

from .export import export_verilog
from .firmware import save_c_arrays
