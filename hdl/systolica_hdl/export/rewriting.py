"""Rewriting the Verilog that Yosys writes, so that people can read it. No logic changes.

Yosys escapes most names, and numbers the wires inside an expression. Here each of those is named
after the signal that it feeds: `_credits_2` is a step towards `credits`, and `_credits_next` is the
input of that register.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import SystolicaError

_NAME = r"(?:\\\S+ |[A-Za-z_]\w*)"
_UNREADABLE = re.compile(r"\\\S+ |\b_\d+_\b")
_NUMBERED = re.compile(r"\\(?:port)?\$[\d$]+ |_\d+_")
_START_UP_GUARD = "\\$auto$"
_MODULE = re.compile(rf"^module ({_NAME})\((.*?)\);\n(.*?)^endmodule", re.M | re.S)
_DECLARATION = re.compile(
    rf"  (input|output|inout|wire|reg) ((?:signed )?(?:\[\d+:\d+\] )?)({_NAME})(.*);\n"
)
_STATEMENT_START = re.compile(r"^(?=  (?!end\b|\))\S)", re.M)
_TARGET = re.compile(rf"^ +(?:assign )?(?:\{{ )?({_NAME})(?:\[[^=\n]*\])? ?(?:,.*?\}} )?<?= ", re.M)
_REGISTER = re.compile(rf"  always @\(posedge \S+ ?\)\n +({_NAME}) <= ({_NAME});")
_INSTANCE = re.compile(rf"  ({_NAME}) (?:#\(.*?\n  \) )?({_NAME}) \(\n", re.S)
_CONNECTION = re.compile(rf"^    \.({_NAME})\(", re.M)
_ATTRIBUTE = re.compile(r"^ *\(\* (?:init|enum_\w+) = .* \*\)\n", re.M)
_LONG_LINE = re.compile(r"^.{200,}", re.M)
"""Yosys never breaks a line, and Verilator reads none of more than 40,000 tokens."""


class Preamble(NamedTuple):
    """What a module starts with: a comment, its block's `ports` in order, and lines before some."""

    comment: Sequence[str]
    ports: Sequence[str]
    notes: Mapping[str, Sequence[str]]


class Names:
    """The names in one scope."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._last_number: Counter[str] = Counter()

    def unique(self, stem: str) -> str:
        """`stem` itself if it is free, and otherwise with a number."""
        return self.numbered(stem) if stem in self.taken else self._take(stem)

    def numbered(self, stem: str) -> str:
        while True:
            self._last_number[stem] += 1
            if (name := f"{stem}_{self._last_number[stem]}") not in self.taken:
                return self._take(name)

    def _take(self, name: str) -> str:
        self.taken.add(name)
        return name


def _plain(name: str) -> str:
    """A name that needs no escape. One that Yosys escaped for no other reason is a keyword."""
    if not name.startswith("\\"):
        return name
    bare = name[1:-1]
    return f"{bare}_" if bare.isidentifier() else re.sub(r"[\W_]+", "_", bare).strip("_")


class _Module:
    """One module's statements, and the `new_names` of those of its names that change."""

    def __init__(self, body: str) -> None:
        self.statements = _STATEMENT_START.split(_ATTRIBUTE.sub("", body))
        self.declarations = [found for s in self.statements if (found := _DECLARATION.match(s))]
        self.ports = {d[3]: d[1] for d in self.declarations if d[1] not in ("wire", "reg")}
        declared = dict.fromkeys(found[3] for found in self.declarations)
        declared |= {found[2]: None for s in self.statements if (found := _INSTANCE.match(s))}
        self._names = Names()
        self._names.taken = {name for name in declared if not _UNREADABLE.fullmatch(name)}
        self.new_names: dict[str, str] = {}
        unreadable = [name for name in declared if name not in self._names.taken]
        for name in unreadable:
            if name.startswith(_START_UP_GUARD):
                self.new_names[name] = self._names.unique("_start")
            elif not _NUMBERED.fullmatch(name):
                self.new_names[name] = self._names.unique(_plain(name))
        self._name_steps([name for name in unreadable if name not in self.new_names])

    def _name_steps(self, steps: list[str]) -> None:
        """Name each numbered wire after the first named signal that it leads to."""
        feeds: dict[str, str] = {}
        register_inputs = set()
        for statement in self.statements:
            if found := _INSTANCE.match(statement):
                target = found[2]
            elif not _DECLARATION.match(statement) and (found := _TARGET.search(statement)):
                target = found[1]
            else:
                continue
            for name in _UNREADABLE.findall(statement):
                if name != target:
                    feeds.setdefault(name, target)
            if found := _REGISTER.match(statement):
                feeds[found[2]] = found[1]
                register_inputs.add(found[2])
        in_order = {name: place for place, name in enumerate(feeds)}
        for step in sorted(steps, key=lambda name: in_order.get(name, 0)):
            sink, seen = step, set()
            while _NUMBERED.fullmatch(sink) and sink not in seen:
                seen.add(sink)
                sink = feeds.get(sink, "out")
            stem = "step" if sink in seen else self.new_names.get(sink, sink).strip("_")
            if step in self.ports:
                self.new_names[step] = self._names.unique(f"{stem}_part")
            elif step.startswith("_"):  # Yosys's own name for the register of a memory's read port
                self.new_names[step] = self._names.unique(f"{stem}_register")
            elif step in register_inputs:
                self.new_names[step] = self._names.unique(f"_{stem}_next")
            else:
                self.new_names[step] = self._names.numbered(f"_{stem}")

    def renamed(self, text: str) -> str:
        return _UNREADABLE.sub(lambda found: self.new_names[found[0]], text)

    def port_list(self, preamble: Preamble) -> str:
        """The ports in Verilog-2001's style: clock and reset, and then in the block's order."""
        order = {name: place for place, name in enumerate(["clk", "rst", *preamble.ports])}
        lines = {}
        for kind, width, name, rest in (found.groups() for found in self.declarations):
            if name in self.ports and kind in ("wire", "reg"):
                lines[self.renamed(name)] = (
                    f"{self.ports[name]} {kind} {width}{self.renamed(name)}{rest}"
                )
        return ",\n".join(
            "\n".join(f"  {line}" for line in (*preamble.notes.get(name, ()), lines[name]))
            for name in sorted(lines, key=lambda name: (order.get(name, len(order)), name))
        )


def rewrite(text: str, preambles: Mapping[str, Preamble]) -> dict[str, str]:
    """The modules in `text`, by their new names. `preambles` has each by its dotted path."""
    modules = {found[1]: _Module(found[3]) for found in _MODULE.finditer(text)}
    top = next(iter(preambles))
    if top not in modules:
        raise SystolicaError(f"{top!r} is a keyword of Verilog; choose another prefix")
    names = Names()
    module_names = {name: names.unique(_plain(name)) for name in modules}

    def body(module: _Module, statement: str) -> str:
        if (found := _DECLARATION.match(statement)) and found[3] in module.ports:
            return ""
        if (found := _INSTANCE.match(statement)) and (child := modules.get(found[1])):
            statement = _CONNECTION.sub(lambda port: child.renamed(port[0]), statement)
            statement = statement.replace(found[1], module_names[found[1]], 1)
        return module.renamed(statement)

    texts = {}
    for name, module in modules.items():
        preamble = preambles[name.strip("\\ ")]
        lines = [
            *preamble.comment,
            f"module {module_names[name]} (",
            module.port_list(preamble),
            ");",
            _LONG_LINE.sub(_wrapped, "".join(body(module, s) for s in module.statements)),
        ]
        texts[module_names[name]] = "\n".join(lines) + "endmodule\n"
    return texts


def _wrapped(line: re.Match[str]) -> str:
    return re.sub(r"(.{90,}?,) ", "\\1\n      ", line[0])
