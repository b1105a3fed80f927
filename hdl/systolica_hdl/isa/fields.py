"""How an instruction's operands are declared, and packed into operand words."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, lru_cache, partial
from typing import Any, TypeVar, cast

from ..config import Config
from ..extensions import EXTENSIONS

OPERAND_WORD_BITS = 48

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _cached(function: _Function) -> _Function:
    """`functools.cache`, with the signature kept: mypy doubts that a dataclass type hashes."""
    return cast(_Function, cache(function))


@dataclass(frozen=True)
class Kind:
    """An operand's type: how its value is stored in an operand word.

    The field is `bits` wide on a given chip and holds `value - minimum`, so a count is never zero.
    `type` is the value's Python type. For an enum, `maximum` is its last value that a chip has.
    An extension's field keeps its `reserved` bits on a chip that lacks it, so that the fields of
    other extensions do not move.
    """

    name: str
    bits: Callable[[Config], int]
    signed: bool = False
    minimum: int = 0
    type: Any = int
    maximum: Callable[[Config], int] | None = None
    reserved: Callable[[Config], int] | None = None
    option: str | None = None

    @property
    def enum(self) -> Any:
        """The operand's enum class, or None if it is a number or a flag."""
        return self.type if issubclass(self.type, IntEnum) else None

    def only_with(self, option: str) -> "Kind":
        """This kind, but with no bits, and so one value, on a chip without the config `option`."""
        return dataclasses.replace(
            self,
            name=f"{self.name}, with {option}",
            bits=lambda config: self.bits(config) if getattr(config, option) else 0,
            reserved=self.bits if option in EXTENSIONS else None,
            option=option,
        )


def number(bits: int, *, signed: bool = False) -> Kind:
    """An integer of the same width on every chip."""
    return Kind(f"{'int' if signed else 'uint'}{bits}", lambda _: bits, signed)


def choice(enum: type[IntEnum], floats_from: IntEnum | None = None) -> Kind:
    """One of an enum's values. Those from `floats_from` on exist only with float lanes."""

    def maximum(config: Config) -> int:
        return max(enum) if floats_from is None or config.has_float_lanes else floats_from - 1

    return Kind(
        enum.__name__, lambda config: maximum(config).bit_length(), type=enum, maximum=maximum
    )


FLAG = Kind("flag", lambda _: 1, type=bool)
COUNT = Kind("count", lambda _: 16, minimum=1)
SIZE = Kind("size", lambda config: config.address_bits - 2, minimum=1)
ADDRESS = Kind("address", lambda config: config.address_bits, signed=True)
OFFSET = number(32)


def operand(
    kind: Kind, doc: str, default: Any = None, *, loops: int = 0, word: bool = False
) -> Any:
    """Declare an operand, or with `loops` a tuple of them, innermost first.

    `word` starts a new operand word. Only words that change are sent to the chip, so operands
    that change together should share one.
    """
    if default is None:
        default = kind.type(kind.minimum)
    metadata = {"kind": kind, "doc": doc, "loops": loops, "word": word}
    return dataclasses.field(default=(default,) * loops if loops else default, metadata=metadata)


def group(cls: type, doc: str) -> Any:
    """Declare operands that belong together, as a dataclass of their own."""
    return dataclasses.field(default=cls(), metadata={"group": cls, "doc": doc})


@dataclass(frozen=True)
class Operands:
    """A set of operands. A loop tuple may be given short: the outer loops then run once."""

    def __post_init__(self) -> None:
        for name, default in _loop_defaults(type(self)):
            given = tuple(getattr(self, name))
            object.__setattr__(self, name, given + default[len(given) :])


@_cached
def _loop_defaults(cls: type) -> list[tuple[str, Any]]:
    return [(f.name, f.default) for f in dataclasses.fields(cls) if f.metadata.get("loops")]


@dataclass(frozen=True)
class Slot:
    """The bit field of one number among an instruction's operands.

    It has `bits` bits from bit `shift` of operand word `word`. `path` leads from the instruction to
    the number, through attribute names and tuple indices, such as `("source", "strides", 0)`.
    """

    path: tuple[str | int, ...]
    kind: Kind
    word: int
    shift: int
    bits: int
    maximum: int | None

    @property
    def name(self) -> str:
        return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in self.path)[1:]

    @cached_property
    def range(self) -> range:
        """The values that the field can hold."""
        low = -(1 << self.bits - 1) if self.kind.signed else self.kind.minimum
        return range(low, low + (1 << self.bits))

    def of(self, operands: Any) -> Any:
        """This number's value in an instruction, or its signal in the RTL's operand registers."""
        for step in self.path:
            operands = operands[step] if isinstance(step, int) else getattr(operands, step)
        return operands


@_cached
def declared_operands(cls: type) -> list[tuple[str, type | None, int]]:
    """Each operand's name, its class if it is a group, and its number of loops."""
    declared = (f for f in dataclasses.fields(cls) if {"kind", "group"} & f.metadata.keys())
    return [(f.name, f.metadata.get("group"), f.metadata.get("loops", 0)) for f in declared]


def _declared_numbers(cls: type) -> Iterator[tuple[tuple[str | int, ...], Kind, bool]]:
    """Each number's path and kind, and whether it starts a new word, in declaration order."""
    for field in dataclasses.fields(cls):
        metadata = field.metadata
        if "group" in metadata:
            for path, kind, word in _declared_numbers(metadata["group"]):
                yield (field.name, *path), kind, word
        elif metadata.get("loops"):
            for loop in range(metadata["loops"]):
                yield (field.name, loop), metadata["kind"], metadata["word"] and loop == 0
        elif "kind" in metadata:
            yield (field.name,), metadata["kind"], metadata["word"]


@_cached
def slots(cls: type, config: Config) -> tuple[Slot, ...]:
    """The operands of `cls`, packed in the order of their declaration. None straddles a word."""
    packed: list[Slot] = []
    word = shift = 0
    for path, kind, starts_word in _declared_numbers(cls):
        room = (kind.reserved or kind.bits)(config)
        if room and shift and (starts_word or shift + room > OPERAND_WORD_BITS):
            word, shift = word + 1, 0
        maximum = kind.maximum(config) if kind.maximum else None
        packed.append(Slot(path, kind, word, shift, kind.bits(config), maximum))
        shift += room
    # A chip with none of the extensions has no word for them.
    last_word = max(slot.word for slot in packed if slot.bits)
    return tuple(dataclasses.replace(slot, word=min(slot.word, last_word)) for slot in packed)


def _read_word(own: Sequence[Slot], word: int) -> tuple[Any, ...]:
    values = []
    for slot in own:
        value = (word >> slot.shift & (1 << slot.bits) - 1) + slot.kind.minimum
        if slot.kind.signed and value not in slot.range:
            value -= 1 << slot.bits
        if slot.maximum is not None and value > slot.maximum:
            raise ValueError(f"{slot.name} has no value {value}")
        values.append(slot.kind.type(value))
    return tuple(values)


@_cached
def word_readers(cls: type, config: Config) -> list[Callable[[int], tuple[Any, ...]]]:
    """For each operand word, a function from its bits to its slots' values. Most words recur."""
    by_word = itertools.groupby(slots(cls, config), key=lambda slot: slot.word)
    return [lru_cache(256)(partial(_read_word, list(own))) for _, own in by_word]


def word_count(cls: type, config: Config) -> int:
    """How many operand registers the engine of instruction class `cls` has."""
    return slots(cls, config)[-1].word + 1


@_cached
def indexable(cls: type, config: Config) -> dict[str, Slot]:
    """The operands that a scalar register can be added to: the numbers that start a word."""
    starts = (s for s in slots(cls, config) if s.shift == 0 and s.bits and s.kind.type is int)
    return {slot.name: slot for slot in starts if config.scalar_unit}
