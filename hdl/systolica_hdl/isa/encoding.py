"""Instructions as 64-bit little-endian words.

Each engine keeps its operands in registers, which are zero at the start of a program. An
instruction is a `CONFIGURE` word for each operand word that is indexed or may differ from that
engine's previous instruction, a `WAIT` word for each of its dependencies, and one `ISSUE` word.
For a chip with `compact_code`, `compact.py` then merges the last of them.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import lru_cache
from typing import Any

from ..config import Config
from ..errors import SystolicaError
from ..extensions import EXTENSIONS, MissingExtension
from .compact import compacted, expanded
from .enums import Engine, Fault
from .fields import declared_operands, indexable, slots, word_count, word_readers
from .instructions import (
    ENGINE_INSTRUCTIONS,
    EngineInstruction,
    Halt,
    Instruction,
    Interrupt,
    Nop,
    Sync,
    engines,
)
from .scalar import LOOP_WORDS, SCALAR_REGISTERS, Branch, Label, Operation, ScalarInstruction
from .words import (
    MAX_DISTANCE,
    PC_BITS,
    SCALAR_OPCODES,
    WORD_BYTES,
    WORD_FIELDS,
    ZERO_FIELDS,
    Opcode,
    pack,
    scalar_fields,
    scalar_word,
    split,
)

_CONTROL_CLASSES = {
    Opcode.NOP: Nop,
    Opcode.SYNC: Sync,
    Opcode.INTERRUPT: Interrupt,
    Opcode.HALT: Halt,
}
_CONTROL_OPCODES: dict[type, Opcode] = {cls: opcode for opcode, cls in _CONTROL_CLASSES.items()}
_SCALAR_CLASSES: dict[int, type[ScalarInstruction]] = {
    code: cls for cls, code in SCALAR_OPCODES.items()
}

_KnownOperands = dict[Engine, Sequence[int | None]]
"""What each engine's operand registers hold at a point in a program: None where that depends on
the path to it."""

Memo = dict[int, tuple[object, EngineInstruction]]
"""The instruction that was last issued at each program counter, and the state that it came from."""


class IllegalWord(SystolicaError):
    """Code that does not decode, or cannot run. The chip would stop there with `fault`."""

    def __init__(self, fault: Fault, pc: int, reason: str) -> None:
        super().__init__(f"word {pc}: {reason}")
        self.fault, self.pc, self.reason = fault, pc, reason


@dataclass(frozen=True)
class Located:
    """A decoded instruction, its program counter, and the number of words that it took.

    In compact code, `implied_words` more reach its queue.
    """

    instruction: Instruction
    pc: int
    words: int
    implied_words: int = 0


def _word(**values: int) -> int:
    return pack(WORD_FIELDS, **values)


def operand_words(instruction: EngineInstruction, config: Config) -> list[int]:
    """The operand registers that `instruction` runs with."""
    named = {instruction.engine, *(engine for engine, _ in instruction.after)}
    if not config.links and max(named) >= Engine.SEND:
        raise SystolicaError(f"{instruction.mnemonic}: only a chip with links sends and receives")
    words = [0] * word_count(type(instruction), config)
    for slot in slots(type(instruction), config):
        value = int(slot.of(instruction))
        if (
            slot.maximum is not None
            and value > slot.maximum
            and isinstance(slot.of(instruction), IntEnum)
        ):
            raise SystolicaError(
                f"{instruction.mnemonic}: {slot.name}={slot.of(instruction).name.lower()} needs a "
                "chip with bfloat16 or float_lanes"
            )
        if value not in slot.range and not slot.bits and (key := slot.kind.option) in EXTENSIONS:
            raise MissingExtension([str(key)], "this chip", f"use --set {key}=true")
        if value not in slot.range:
            raise SystolicaError(
                f"{instruction.mnemonic}: {slot.name} must be from {slot.range[0]} to "
                f"{slot.range[-1]} on this chip, not {value}"
            )
        words[slot.word] |= (value - slot.kind.minimum & (1 << slot.bits) - 1) << slot.shift
    return words


def indexed_words(instruction: EngineInstruction, config: Config) -> dict[int, int]:
    """The scalar register that is added to each indexed operand word, by the word's index."""
    registers: dict[int, int] = {}
    for name, register in instruction.indexed:
        if not config.scalar_unit:
            raise SystolicaError(f"{instruction.mnemonic}: indexed needs a chip with scalar_unit")
        candidates = indexable(type(instruction), config)
        if name not in candidates:
            raise SystolicaError(
                f"{instruction.mnemonic}: {name} cannot be indexed; on this chip these can: "
                + ", ".join(candidates)
            )
        if not 0 < register < SCALAR_REGISTERS or candidates[name].word in registers:
            raise SystolicaError(
                f"{instruction.mnemonic}: {name} takes one register, from 1 to "
                f"{SCALAR_REGISTERS - 1}"
            )
        registers[candidates[name].word] = register
    return registers


def encode(instructions: Iterable[Instruction], config: Config) -> bytes:
    """The machine code of a program."""
    program = [
        (op, operand_words(op, config) if isinstance(op, EngineInstruction) else [])
        for op in instructions
    ]
    known_at_labels: dict[int, _KnownOperands] = {}
    # A data-flow analysis: iterate until each label knows only what holds on every path to it.
    while True:
        before = dict(known_at_labels)
        code, control_flow = _emit(program, known_at_labels, config)
        if known_at_labels == before:
            break
    _resolve_branches(code, control_flow, config)
    if len(code) >= 1 << PC_BITS:
        raise SystolicaError(f"the program has {len(code)} words; the limit is {1 << PC_BITS}")
    return struct.pack(f"<{len(code)}Q", *code)


def _emit(
    program: list[tuple[Instruction, list[int]]],
    known_at_labels: dict[int, _KnownOperands],
    config: Config,
) -> tuple[list[int], dict[int, Instruction]]:
    """The words of a program, and its labels and branches by their addresses. It omits each
    `CONFIGURE` word that would change nothing, and updates `known_at_labels`."""
    known: _KnownOperands = {
        e: [0] * word_count(cls, config) for e, cls in ENGINE_INSTRUCTIONS.items()
    }
    code: list[int] = []
    control_flow: dict[int, Instruction] = {}
    for op, words in program:
        if isinstance(op, Label | Branch):
            number = op.number if isinstance(op, Label) else op.label
            known_at_labels[number] = _merge(known, known_at_labels.get(number, known))
            known = dict(known_at_labels[number]) if isinstance(op, Label) else known
            control_flow[len(code)] = op
        if isinstance(op, ScalarInstruction):
            code.append(scalar_word(op, config))
        elif isinstance(op, EngineInstruction):
            engine, indexed, start = op.engine, indexed_words(op, config), len(code)
            for index, (old, new) in enumerate(zip(known[engine], words, strict=True)):
                if (register := indexed.get(index, 0)) or old != new:
                    place = {"engine": engine, "index": index, "register": register}
                    code.append(_word(opcode=Opcode.CONFIGURE, payload=new, **place))
            known[engine] = [None if k in indexed else word for k, word in enumerate(words)]
            for other, distance in op.after:
                if not 0 <= distance <= MAX_DISTANCE:
                    raise SystolicaError(
                        f"a distance must be at most {MAX_DISTANCE}, not {distance}"
                    )
                code.append(_word(opcode=Opcode.WAIT, engine=engine, index=other, payload=distance))
            code.append(_word(opcode=Opcode.ISSUE, engine=engine))
            if config.compact_code:
                code[start:] = compacted(code[start:])
        else:
            code.append(_word(opcode=_CONTROL_OPCODES[type(op)]))
    return code, control_flow


def _merge(one: _KnownOperands, other: _KnownOperands) -> _KnownOperands:
    """What is known where two paths join: the values on which they agree."""
    return {
        engine: [a if a == b else None for a, b in zip(words, other[engine], strict=True)]
        for engine, words in one.items()
    }


def _resolve_branches(
    code: list[int], control_flow: dict[int, Instruction], config: Config
) -> None:
    """Write each branch's distance to its label into `code`."""
    labels: dict[int, int] = {}
    for pc, op in control_flow.items():
        if isinstance(op, Label) and labels.setdefault(op.number, pc) != pc:
            raise SystolicaError(f"there are two labels with the number {op.number}")
    for pc, op in control_flow.items():
        if isinstance(op, Branch):
            if op.label not in labels:
                raise SystolicaError(f"a branch goes to label {op.label}, and there is none")
            if pc - labels[op.label] >= LOOP_WORDS:
                raise SystolicaError(
                    f"the loop at label {op.label} has {pc + 1 - labels[op.label]} words, and the "
                    f"chip keeps {LOOP_WORDS}; split it"
                )
            code[pc] = scalar_word(op, config, labels[op.label] - pc)


def decode(code: bytes, config: Config) -> Iterator[Located]:
    """The instructions in `code`, as they are listed. Raises `IllegalWord` at a bad word."""
    decoder, start = Decoder(code, config), 0
    for pc in range(len(decoder.words)):
        if instruction := decoder.take(pc):
            if isinstance(instruction, Branch):
                decoder.target(pc)
            yield decoder.located(instruction, start, pc)
            start = pc + 1


class Decoder:
    """Decodes words one at a time, and keeps the operand registers that they set.

    An indexed operand is resolved if its register has a value in `scalars`. Otherwise it stays in
    the instruction's `indexed`. A `memo` that is kept makes the same code quick to decode again.
    """

    def __init__(self, code: bytes, config: Config, memo: Memo | None = None) -> None:
        self._memo = {} if memo is None else memo
        self.words = struct.unpack_from(f"<{len(code) // WORD_BYTES}Q", code)
        self.scalars: list[int | None] = [None] * SCALAR_REGISTERS
        self._config = config
        classes = engines(config).items()
        self._operands: dict[int, list[int]] = {e: [0] * word_count(c, config) for e, c in classes}
        self._indexable: dict[int, dict[int, Any]] = {
            e: {slot.word: slot for slot in indexable(c, config).values()} for e, c in classes
        }
        self._indexed: dict[int, dict[int, tuple[str, int]]] = {engine: {} for engine in Engine}
        self._waits: dict[int, list[tuple[Engine, int]]] = {engine: [] for engine in Engine}
        self._decoded: dict[int, ScalarInstruction] = {}
        self._implied_words = 0

    def take(self, pc: int) -> Instruction | None:
        """Decode the word at `pc`, and return the instruction that it completes, if any."""
        parts = _word_fields(self.words[pc], self._config.compact_code)
        self._implied_words = len(parts) - 1
        for part in parts:
            instruction = self._take(pc, *part)
        return instruction

    def located(self, instruction: Instruction, start: int, pc: int) -> Located:
        """The instruction that `take(pc)` has just completed, whose first word is at `start`."""
        return Located(instruction, pc, pc + 1 - start, self._implied_words)

    def _take(
        self, pc: int, opcode: int, engine: int, index: int, register: int, payload: int
    ) -> Instruction | None:
        if pc in self._decoded:
            return self._decoded[pc]
        if opcode in _SCALAR_CLASSES and self._config.scalar_unit:
            return self._decoded.setdefault(pc, self._scalar(_SCALAR_CLASSES[opcode], pc))
        if engine not in self._operands or (register and opcode != Opcode.CONFIGURE):
            raise self._illegal(pc)
        if opcode == Opcode.CONFIGURE and index < len(self._operands[engine]):
            self._indexed[engine].pop(index, None)
            if register:
                if not (slot := self._indexable[engine].get(index)):
                    raise self._illegal(pc)
                if (value := self.scalars[register]) is None:
                    self._indexed[engine][index] = slot.name, register
                else:
                    mask = (1 << slot.bits) - 1
                    payload = payload & ~mask | payload + value & mask
            self._operands[engine][index] = payload
            return None
        if opcode == Opcode.WAIT and index in self._operands:
            self._waits[engine].append((Engine(index), payload & MAX_DISTANCE))
            return None
        if opcode == Opcode.ISSUE:
            after, self._waits[engine] = tuple(self._waits[engine]), []
            indexed = tuple(pair for _, pair in sorted(self._indexed[engine].items()))
            words = tuple(self._operands[engine])
            state = words, after, indexed
            if pc not in self._memo or self._memo[pc][0] != state:
                try:
                    self._memo[pc] = state, _instruction(Engine(engine), *state, self._config)
                except ValueError as error:
                    raise IllegalWord(Fault.ILLEGAL_OPERAND, pc, str(error)) from None
            return self._memo[pc][1]
        if opcode in _CONTROL_CLASSES:
            return _CONTROL_CLASSES[Opcode(opcode)]()
        raise self._illegal(pc)

    def target(self, pc: int) -> int:
        """Where the branch at `pc` goes."""
        target = pc + scalar_fields(Branch, self.words[pc])["jump"]
        if self._label(target) is None:
            raise IllegalWord(Fault.BRANCH, pc, f"there is no label at word {target}")
        return target

    def _label(self, pc: int) -> int | None:
        """The number of the label at `pc`, or None if there is no label there."""
        found = scalar_fields(Label, self.words[pc] if 0 <= pc < len(self.words) else 0)
        return found["number"] if found["opcode"] == Opcode.LABEL else None

    def _scalar(self, cls: type[ScalarInstruction], pc: int) -> ScalarInstruction:
        values = scalar_fields(cls, self.words[pc])
        if any(map(values.get, ZERO_FIELDS)) or values.get("operation", 0) > max(Operation):
            raise self._illegal(pc)
        if cls is Branch:
            values["label"] = self._label(pc + values["jump"]) or 0
        declared: Any = fields(cls)
        return cls(**{field.name: field.type(values[field.name]) for field in declared})

    def _illegal(self, pc: int) -> IllegalWord:
        reason = f"{self.words[pc]:#018x} is no instruction"
        return IllegalWord(Fault.ILLEGAL_INSTRUCTION, pc, reason)


@lru_cache(maxsize=1 << 16)
def _word_fields(word: int, is_compact: bool) -> list[tuple[int, ...]]:
    """The fields of each ordinary word that `word` stands for."""
    return [tuple(split(WORD_FIELDS, each)) for each in (expanded(word) if is_compact else [word])]


@lru_cache(maxsize=1 << 12)
def _instruction(
    engine: Engine,
    words: tuple[int, ...],
    after: tuple[tuple[Engine, int], ...],
    indexed: tuple[tuple[str, int], ...],
    config: Config,
) -> EngineInstruction:
    """The instruction that `engine` runs with these `words` in its operand registers. Raises
    `ValueError` if an operand has no such value."""
    cls = ENGINE_INSTRUCTIONS[engine]
    values = (read(word) for read, word in zip(word_readers(cls, config), words, strict=True))
    return cls(after=after, indexed=indexed, **nest_operands(cls, itertools.chain(*values)))


def nest_operands(cls: type, values: Iterator[Any]) -> dict[str, Any]:
    """The arguments of `cls`, from one value for each of its slots."""
    operands: dict[str, Any] = {}
    for name, group, loops in declared_operands(cls):
        if group:
            operands[name] = group(**nest_operands(group, values))
        else:
            operands[name] = tuple(itertools.islice(values, loops)) if loops else next(values)
    return operands
