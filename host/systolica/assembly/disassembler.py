"""The disassembler, whose text assembles to the same program."""

from collections.abc import Iterator
from dataclasses import asdict
from operator import attrgetter
from typing import Any

from systolica_hdl.config import DEFAULT_PRESET, PRESETS, Config
from systolica_hdl.isa import Instruction, Segment, decode

from ..files.outputs import PathSource
from ..runtime.program import Program
from ..runtime.program_file import load_program
from .syntax import spell, wrap
from .values import declared

_DATA_LINE_BYTES = 32


def format_instruction(instruction: Instruction) -> str:
    """One instruction, without the operands that have their default values."""
    return wrap([instruction.mnemonic, *_key_value_pairs(instruction)])


def disassemble(program: Program | PathSource) -> str:
    """The text of a whole program or a `.tpu` file, with its constants."""
    if not isinstance(program, Program):
        program = load_program(program)
    program.require_one_chip("disassembled")
    program.require_plain("disassembled")
    sections = (_header(program), _instructions(program), _constants(program.image.constants))
    return "\n\n".join(text for lines in sections if (text := "\n".join(lines))) + "\n"


def _key_value_pairs(item: Any) -> Iterator[str]:
    for key, field in sorted(
        declared(type(item)), key=lambda pair: pair[0] in ("after", "indexed")
    ):
        value = attrgetter(key)(item)
        default: Any = field.default
        if value == default:
            continue
        if key == "after":
            value = tuple(f"{spell(engine)}:{distance}" for engine, distance in value)
        if key == "indexed":
            value = tuple(f"{name}:{register}" for name, register in value)
        while field.metadata.get("loops") and value[-1] == default[-1]:
            value = value[:-1]
        yield f"{key}={spell(value)}"


def describe_config(config: Config) -> list[str]:
    """A preset's name, and then `key=value` for each key that differs from it.

    That preset is the one that the config equals, or else was made from, or else is nearest to.
    """
    keys = asdict(config).items()
    changes = {
        name: [f"{key}={spell(value)}" for key, value in keys if value != getattr(preset, key)]
        for name, preset in PRESETS.items()
    }
    nearest = min(changes, key=lambda name: (len(changes[name]), name != DEFAULT_PRESET))
    name = config.preset if config.preset and changes[nearest] else nearest
    return [name, *changes[name]]


def _header(program: Program) -> Iterator[str]:
    # The assembler makes compact code wherever it may, so ordinary code must say that it is not.
    config = program.target.updated({"compact_code": program.config.compact_code})
    yield wrap([".config", *describe_config(config)])
    if program.batch > 1:
        yield f".batch {program.batch}"
    for segment in Segment:
        if segment != Segment.CONSTANTS:
            yield f".segment {spell(segment)} {program.image.size(segment)}"
    lists = {".input": program.inputs, ".output": program.outputs, ".tap": program.taps}
    for directive, bindings in (lists | {".state": program.states}).items():
        for binding in bindings:
            implied = f"chip_dtype={binding.dtype}"
            yield wrap(
                [directive, *(pair for pair in _key_value_pairs(binding) if pair != implied)]
            )
    for layer in program.layers:
        yield wrap([".layer", *_key_value_pairs(layer)])


def _instructions(program: Program) -> Iterator[str]:
    owners, current = iter(program.instruction_layers), None
    for index, located in enumerate(decode(program.image.code, program.config)):
        if (layer := next(owners, current)) != current and layer is not None:
            known = 0 <= layer < len(program.layers)
            name = f"  # {spell(program.layers[layer].name)}" if known else ""
            if index > 0:
                yield ""
            yield f".for {layer}{name}"
            current = layer
        yield f"{format_instruction(located.instruction)}  # {index}, word {located.pc}"


def _constants(data: bytes) -> Iterator[str]:
    for at in range(0, len(data), _DATA_LINE_BYTES):
        yield f".data hex {data[at : at + _DATA_LINE_BYTES].hex(' ', -8)}  # {at}"
