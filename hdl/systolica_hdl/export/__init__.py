"""Verilog export."""

import gc
import re
from collections.abc import Iterable, Mapping, Sequence

from amaranth.back.verilog import YosysError

from ..chip import Systolica
from ..config import Config, ConfigSource, load_config
from ..errors import SystolicaError, unknown
from ..parts.block import Block
from ..parts.parameters import require_buildable
from ..processes import killing_children_on_interrupt, tool_failure
from .annotations import source_file, top_port_notes
from .blocks import BLOCKS
from .library import ModuleLibrary

TOP = "systolica"


def modules_of(
    design: Block, name: str, prefix: str = TOP, notes: Mapping[str, Sequence[str]] | None = None
) -> dict[str, str]:
    """The Verilog-2005 modules of `design` and of all that it needs, by name. The first is the top,
    `name`. Those that instances share begin with `prefix`. `notes` are lines before ports."""
    library = ModuleLibrary(prefix)
    gc.disable()  # a large netlist is millions of objects, and none of them is garbage yet
    try:
        with killing_children_on_interrupt():  # Amaranth runs Yosys
            library.add(design, name, notes)
    except YosysError as error:
        raise tool_failure("Yosys, which writes the Verilog, failed", str(error)) from error
    finally:
        gc.enable()
    return {name: library.modules[name], **library.modules}


def to_verilog(design: Block, name: str) -> str:
    """The modules of any design, as one text."""
    return "\n".join(modules_of(design, name).values())


def chip_modules(config: Config, block: str | None = None, prefix: str = TOP) -> dict[str, str]:
    """The modules of the chip, or of one of `BLOCKS`."""
    require_buildable(config)
    name, prefix = module_name(block, prefix), module_name(None, prefix)
    if block is not None:
        return modules_of(BLOCKS[block](config), name, prefix)
    chip = Systolica(config)
    return modules_of(chip, name, prefix, top_port_notes(chip))


def verilog_file(config: Config, modules: Iterable[str]) -> str:
    """The text of a file that holds these modules."""
    return source_file(config, "\n".join(modules))


def verilog(config: ConfigSource, block: str | None = None, *, prefix: str = TOP) -> str:
    """The Verilog of the chip, or of one of `BLOCKS`. Every module's name begins with `prefix`."""
    config = load_config(config)
    return verilog_file(config, chip_modules(config, block, prefix).values())


def module_name(block: str | None, prefix: str = TOP) -> str:
    """The top module's name. A prefix may be given with or without its underscore."""
    if block is not None and block not in BLOCKS:
        raise unknown("block", block, BLOCKS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", prefix):
        raise SystolicaError(
            f"a prefix is a letter and up to 63 letters, digits or underscores, not {prefix!r}"
        )
    return "_".join(filter(None, [prefix.rstrip("_"), block]))
