"""Converting Amaranth blocks to Verilog modules that carry the names and purposes of the source."""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from amaranth import Fragment, Value
from amaranth.back import verilog
from amaranth.hdl._ast import SignalDict
from amaranth.lib import wiring

from ..parts.block import ExportPlatform, ports_of
from .rewriting import Names, Preamble, rewrite


class ModuleLibrary(ExportPlatform):
    def add(
        self, block: wiring.Component, name: str, notes: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        design = Fragment.get(block, self).prepare(ports_of(block), hierarchy=(name,))
        preambles = {}
        for fragment, about in design.fragments.items():
            if type(fragment) is Fragment:  # not a memory or an instance
                ports = _name_signals(fragment, design)
                own_notes = notes if fragment is design.fragment else None
                preamble = Preamble(_purpose(_source(fragment)), ports, own_notes or {})
                preambles[".".join(about.name)] = preamble
        text, _ = verilog.convert_fragment(design, emit_src=False, strip_internal_attrs=True)
        self.modules |= rewrite(text, preambles)


def _source(fragment: Any) -> Any:
    """The block that a fragment was elaborated from, inside any wrapper such as `ResetInserter`."""
    origins = getattr(fragment, "origins", None) or (None,)
    return next((each for each in origins if isinstance(each, wiring.Component)), origins[0])


def _purpose(block: Any) -> list[str]:
    """A module's opening comment: the first paragraph of its class's docstring, and that class."""
    cls = type(block)
    summary = " ".join((inspect.getdoc(cls) or cls.__name__).split("\n\n")[0].split())
    source = f"Made by {cls.__name__}, in {cls.__module__.replace('.', '/')}.py."
    return [f"// {line}" for line in (*textwrap.wrap(summary, 97), source)]


def _ports(block: Any) -> dict[str, Value]:
    if not isinstance(block, wiring.Component):
        return {}
    return {name: value for name, (value, _) in ports_of(block).items()}


def _name_signals(fragment: Any, design: Any) -> list[str]:
    """Name a module's signals after its own ports and its instances'. Returns its ports' names.

    Amaranth names a port after the first signal that is on its nets, so the block's own go first.
    """
    about = design.fragments[fragment]
    own = _ports(_source(fragment))
    wanted = [(value, name) for name, value in own.items()]
    of_instances, names = SignalDict(), Names()
    for child, _, _ in fragment.subfragments:
        instance = design.fragments[child].name[-1]
        names.taken.add(instance)
        for name, value in _ports(_source(child)).items():
            of_instances[value] = f"{instance}_{name}"
    used = about.signal_names
    wanted += [(signal, signal.name) for signal in used if signal not in of_instances]
    wanted += of_instances.items()
    about.signal_names = SignalDict()
    for signal, name in wanted:
        if signal in used and signal not in about.signal_names:
            about.signal_names[signal] = names.unique(name.replace("__", "_"))
    return list(own)
