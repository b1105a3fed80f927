"""The Jinja templates, and the filters that escape data for C and Verilog."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from systolica_hdl.extensions import EXTENSIONS
from systolica_hdl.isa import Engine, Fault
from systolica_hdl.registers import COUNTERS, MAGIC, REGISTERS, WINDOW_NAMES

_BYTES_PER_LINE = 16


def quoted(text: str) -> str:
    """A string literal for C or Verilog. Users' names appear only in these, never in comments."""
    escaped = re.sub(rb"[^\w .,:;/()-]|/(?=/)", lambda m: b"\\%03o" % m[0][0], text.encode())
    return f'"{escaped.decode()}"'


def hex_lines(data: bytes) -> list[str]:
    starts = range(0, len(data), _BYTES_PER_LINE)
    return [data[start : start + _BYTES_PER_LINE].hex(" ") for start in starts]


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"quoted": quoted, "hex_lines": hex_lines, "hex": "{:#x}".format}
_TEMPLATES.globals |= {
    "registers": REGISTERS,
    "counters": COUNTERS,
    "window_names": WINDOW_NAMES,
    "magic": MAGIC,
    "extensions": EXTENSIONS,
    "engines": list(Engine),
    "faults": list(Fault),
}


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(values)
