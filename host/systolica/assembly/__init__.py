"""Programs as text. Operands are read and written as the instruction set declares them."""

from .assembler import assemble
from .disassembler import describe_config, disassemble, format_instruction
