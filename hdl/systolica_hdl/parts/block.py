"""The base class of every component, and sharing of one Verilog module among many instances."""

import re
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from amaranth import ClockSignal, Instance, Value
from amaranth.lib import wiring


class Block(wiring.Component):
    """A `wiring.Component` whose ports, passed to `__init__`, the type checker accepts by name."""

    if TYPE_CHECKING:

        def __getattr__(self, port: str) -> Any: ...


class ExportPlatform(ABC):
    """The platform of a Verilog export. It collects the modules that instances refer to.

    Amaranth writes a module for every submodule, which for 65,536 cells takes minutes and
    gigabytes. Its simulator, on the other hand, cannot run an `Instance`. So blocks ask for
    repeated parts through `shared`, and get an instance only when the platform is this one.
    """

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.modules: dict[str, str] = {}
        self.signatures: dict[str, wiring.Signature] = {}

    @abstractmethod
    def add(self, block: wiring.Component, name: str) -> None:
        """Add the Verilog of `block`, and of all that it needs, to `modules`."""


def ports_of(block: wiring.Component) -> dict[str, tuple[Value, None]]:
    """A block's ports, by Verilog name. Single underscores let vendor tools infer AXI buses."""
    return {
        "_".join(map(str, path)): (Value.cast(value), None)
        for path, _, value in block.signature.flatten(block)
    }


def shared(platform: Any, cls: type[Block], **parameters: int) -> Block:
    """An instance of `cls(**parameters)`, whose module an export defines once for all its
    instances.

    The reset does not reach a shared block, so it must be a pipeline that flushes itself.
    """
    if not isinstance(platform, ExportPlatform):
        return cls(**parameters)
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
    name = "_".join([platform.prefix, kind, *(f"{v:d}" for v in parameters.values())])
    if name not in platform.modules:
        block = cls(**parameters)
        platform.signatures[name] = block.signature
        platform.add(block, name)
    return _SharedInstance(name, platform.signatures[name])


class _SharedInstance(Block):
    def __init__(self, module: str, signature: wiring.Signature) -> None:
        super().__init__(signature)
        self._module = module

    def elaborate(self, platform: Any) -> Instance:
        ports = [
            ("i" if member.flow == wiring.In else "o", "_".join(map(str, path)), Value.cast(value))
            for path, member, value in self.signature.flatten(self)
        ]
        return Instance(self._module, *ports, i_clk=ClockSignal(), i_rst=0)
