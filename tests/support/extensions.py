"""An extension that programs can need, for testing what happens when a chip lacks one."""

import systolica
from systolica_hdl.extensions import EXTENSIONS, Extension
from systolica_hdl.isa import Interrupt

KEY = "extension_registers"
COPY = """
.input name=x shape=4 dtype=int8
.output name=y shape=4 dtype=int8
read_host_memory segment=input size=4
write_host_memory segment=output size=4 after=load
"""


def register_extension(monkeypatch):
    """Declare that `interrupt` belongs to an extension which today's chips have and 1.0's lack.

    It keeps that extension's key and bit, so the RTL stays the same and nothing is built again.
    """
    extension = Extension(EXTENSIONS[KEY].bit, used_by=lambda op: isinstance(op, Interrupt))
    monkeypatch.setitem(EXTENSIONS, KEY, extension)


def copying_program(config, *, uses_extension):
    ending = "interrupt\nhalt\n" if uses_extension else "halt\n"
    return systolica.assemble(COPY + ending, config, compact_code=False).for_target(config)
