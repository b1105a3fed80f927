"""The assembler, which turns text into a `Program`."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from os import PathLike

import numpy as np

from systolica_hdl.config import DEFAULT_PRESET, PRESETS, Config, ConfigSource
from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.files import read_text, reading
from systolica_hdl.isa import (
    MAX_DISTANCE,
    EngineInstruction,
    Instruction,
    ScalarInstruction,
    Segment,
    encode,
)
from systolica_hdl.isa.encoding import indexed_words, operand_words
from systolica_hdl.isa.instructions import INSTRUCTIONS
from systolica_hdl.isa.scalar import SCALAR_INSTRUCTIONS
from systolica_hdl.isa.words import scalar_word
from systolica_sim.device import Image

from ..ir import Tensor, dtype_named
from ..runtime.program import INTEGER_TYPES, MAX_BATCH, Binding, Layer, Program
from ..runtime.program_file import MAX_SEGMENT_BYTES, target_config, validate, validate_binding
from .syntax import Statement, logical_lines, parse
from .values import construct, convert, scalar

ASSEMBLY_SUFFIXES = (".s", ".asm")

_MNEMONICS = {cls.mnemonic: cls for cls in (*INSTRUCTIONS, *SCALAR_INSTRUCTIONS)}
_FLOAT_TYPES = ("bfloat16", "float32")
_MAX_ALIGNMENT = 4096
_TENSOR_DIRECTIVES = {
    ".input": Segment.INPUT,
    ".output": Segment.OUTPUT,
    ".tap": Segment.OUTPUT,
    ".state": Segment.WORK,
}


def assemble(
    text: str | PathLike[str], config: ConfigSource | None = None, /, **settings: object
) -> Program:
    """The program that `text` describes, or the file that it names.

    `config` and `settings` say which chip it is for. If the text has a `.config` line too, they
    must have the same architecture.
    """
    if isinstance(text, str) and not _is_file_name(text):
        return _assemble(text, config, settings)
    with reading(text):
        return _assemble(read_text(text), config, settings)


def _is_file_name(text: str) -> bool:
    """Whether `text` names an assembly file: one line with such a suffix, and no comment."""
    return text.lower().endswith(ASSEMBLY_SUFFIXES) and set(text).isdisjoint("\r\n#")


def _assemble(text: str, config: ConfigSource | None, settings: Mapping[str, object]) -> Program:
    assembler = _Assembler(config, settings)
    for line, tokens in logical_lines(text.removeprefix("\ufeff")):
        try:
            assembler.add_statement(parse(tokens))
        except SystolicaError as error:
            raise SystolicaError(f"line {line}: {error}") from error
    return assembler.program()


def _arguments(statement: Statement, usage: str) -> list[str]:
    """The arguments of a directive that takes as many as `usage` names, and no keys."""
    words = [item for items in statement.arguments for item in items]
    if statement.keys or len(words) != len(usage.split()):
        raise SystolicaError(f"write `{statement.name} {usage}`")
    return words


class _Assembler:
    def __init__(self, source: ConfigSource | None, settings: Mapping[str, object]) -> None:
        self.source, self.settings = source, settings
        self.chosen_config: Config | None = None
        self.symbols: dict[str, int] = {}
        self.constants = bytearray()
        self.sizes: dict[Segment, int] = {}
        self.used_bytes = dict.fromkeys(Segment, 0)
        self.bindings: dict[str, list[Binding]] = {
            directive: [] for directive in _TENSOR_DIRECTIVES
        }
        self.batch = 1
        self.layers: list[Layer] = []
        self.layer: int | None = None
        self.instructions: list[Instruction] = []
        self.instruction_layers: list[int] = []
        self.directives: dict[str, Callable[[Statement], None]] = {
            ".config": self._config,
            ".batch": self._batch,
            ".define": self._define,
            ".segment": self._segment,
            ".label": self._label,
            ".align": self._align,
            ".data": self._data,
            ".layer": self._layer,
            ".for": self._for,
            **dict.fromkeys(self.bindings, self._binding),
        }

    @property
    def config(self) -> Config:
        self.chosen_config = self.chosen_config or target_config(None, self.source, self.settings)
        return self.chosen_config

    def add_statement(self, statement: Statement) -> None:
        if statement.name in self.directives:
            self.directives[statement.name](statement)
        elif statement.name in _MNEMONICS:
            self._instruction(statement)
        elif statement.name.startswith("."):
            raise unknown("directive", statement.name, self.directives)
        else:
            raise unknown("instruction", statement.name, _MNEMONICS)

    def program(self) -> Program:
        if not self.instructions:
            raise SystolicaError("there are no instructions; a program needs at least `halt`")
        sizes = self.used_bytes | self.sizes
        unassigned = len(self.instructions) - len(self.instruction_layers)
        program = Program(
            config=self.config,
            image=Image(
                code=encode(self.instructions, self.config),
                constants=bytes(self.constants),
                input_bytes=sizes[Segment.INPUT],
                output_bytes=sizes[Segment.OUTPUT],
                work_bytes=sizes[Segment.WORK],
            ),
            inputs=tuple(self.bindings[".input"]),
            outputs=tuple(self.bindings[".output"]),
            taps=tuple(self.bindings[".tap"]),
            states=tuple(self.bindings[".state"]),
            layers=tuple(self.layers),
            batch=self.batch,
            instruction_layers=(
                *self.instruction_layers[:1] * unassigned,
                *self.instruction_layers,
            ),
        )
        validate(program)
        return program.without_unused_extensions()

    def _number(self, word: str, low: int, high: int) -> int:
        value: int = scalar(int, word, self.symbols)
        if not low <= value <= high:
            raise SystolicaError(f"{word} is not from {low} to {high}")
        return value

    def _keys(self, cls: type, statement: Statement) -> dict:
        if statement.arguments:
            raise SystolicaError(f"expected key=value, and found {statement.arguments[0][0]!r}")
        return convert(cls, statement.keys, self.symbols)

    def _instruction(self, statement: Statement) -> None:
        cls = _MNEMONICS[statement.name]
        if statement.keys and not fields(cls):
            raise SystolicaError(f"{cls.mnemonic} takes no operands")
        op = construct(cls, self._keys(cls, statement))
        if isinstance(op, EngineInstruction):
            operand_words(op, self.config)  # for its range errors, while the line is known
            if not all(1 <= distance <= MAX_DISTANCE for _, distance in op.after):
                raise SystolicaError(f"after: a distance must be from 1 to {MAX_DISTANCE}")
            indexed_words(op, self.config)
        elif isinstance(op, ScalarInstruction):
            scalar_word(op, self.config)
        self.instructions.append(op)
        if self.layer is not None:
            self.instruction_layers.append(self.layer)

    def _config(self, statement: Statement) -> None:
        if self.chosen_config or self.instructions:
            raise SystolicaError(".config must come once, before the instructions")
        preset = " ".join(",".join(items) for items in statement.arguments).lower()
        if preset and preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        changes = convert(Config, statement.keys, self.symbols)
        built_for = PRESETS[preset or DEFAULT_PRESET].updated(changes)
        self.chosen_config = target_config(built_for, self.source, self.settings)

    def _batch(self, statement: Statement) -> None:
        self.batch = self._number(_arguments(statement, "EXAMPLES")[0], 1, MAX_BATCH)

    def _add_symbol(self, name: str, value: int) -> None:
        if not name.isidentifier():
            raise SystolicaError(f"{name!r} cannot be a symbol; use letters, digits and _")
        if name.lower() in self.symbols:
            raise SystolicaError(f"{name} is already defined")
        self.symbols[name.lower()] = value

    def _define(self, statement: Statement) -> None:
        name, value = _arguments(statement, "NAME NUMBER")
        self._add_symbol(name, scalar(int, value, self.symbols))

    def _label(self, statement: Statement) -> None:
        self._add_symbol(_arguments(statement, "NAME")[0], len(self.constants))

    def _segment(self, statement: Statement) -> None:
        name, size = _arguments(statement, "NAME BYTES")
        segment = scalar(Segment, name, self.symbols)
        if segment == Segment.CONSTANTS:
            raise SystolicaError("the constants segment is as long as its .data")
        self.sizes[segment] = self._number(size, 0, MAX_SEGMENT_BYTES)

    def _align(self, statement: Statement) -> None:
        alignment = self._number(_arguments(statement, "BYTES")[0], 1, _MAX_ALIGNMENT)
        self.constants += bytes(-len(self.constants) % alignment)

    def _data(self, statement: Statement) -> None:
        words = [item for items in statement.arguments for item in items]
        if statement.keys or len(words) < 2:
            raise SystolicaError("write `.data TYPE VALUE, VALUE, ...`")
        kind, values = words[0].lower(), words[1:]
        if kind in INTEGER_TYPES:
            limits = np.iinfo(kind)
            numbers = [self._number(value, limits.min, limits.max) for value in values]
            self.constants += np.array(numbers, np.dtype(kind).newbyteorder("<")).tobytes()
        elif kind in _FLOAT_TYPES:
            reals = np.array([scalar(float, value, self.symbols) for value in values])
            with np.errstate(over="ignore"):
                self.constants += Tensor(kind, reals.shape, dtype_named(kind), reals).content
        elif kind == "hex":
            try:
                self.constants += bytes.fromhex(" ".join(values))
            except ValueError:
                raise SystolicaError("hex data must be pairs of hexadecimal digits") from None
        else:
            raise unknown("data type", kind, (*INTEGER_TYPES, *_FLOAT_TYPES, "hex"))

    def _binding(self, statement: Statement) -> None:
        segment = _TENSOR_DIRECTIVES[statement.name]
        values = self._keys(Binding, statement)
        values |= {key: values[key].lower() for key in ("dtype", "chip_dtype") if key in values}
        defaults = {"chip_dtype": values.get("dtype"), "offset": self.used_bytes[segment]}
        binding = construct(Binding, defaults | values)
        validate_binding(binding, segment, self.sizes.get(segment, MAX_SEGMENT_BYTES))
        self.bindings[statement.name].append(binding)
        self.used_bytes[segment] = max(self.used_bytes[segment], binding.end)

    def _layer(self, statement: Statement) -> None:
        self.layers.append(construct(Layer, self._keys(Layer, statement)))

    def _for(self, statement: Statement) -> None:
        self.layer = self._number(_arguments(statement, "LAYER")[0], -1, len(self.layers) - 1)
