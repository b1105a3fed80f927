"""Programs as text. Operands are read and written as the instruction set declares them."""

from .assembler import ASSEMBLY_SUFFIXES, assemble
from .disassembler import describe_config, disassemble, format_instruction
