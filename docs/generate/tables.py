"""The tables that derive from declarations."""

import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields
from enum import IntEnum

from systolica.assembly.syntax import spell
from systolica.assembly.values import declared
from systolica.importers import onnx, tflite
from systolica_hdl.config import DEFAULT_PRESET, PRESETS, Config
from systolica_hdl.export.annotations import activity_bits
from systolica_hdl.isa import Condition, Operation
from systolica_hdl.isa.fields import Kind, slots
from systolica_hdl.isa.instructions import ENGINE_INSTRUCTIONS, INSTRUCTIONS
from systolica_hdl.isa.words import SCALAR_FIELDS, WORD_FIELDS, ZERO_FIELDS, Opcode
from systolica_hdl.registers import REGISTERS


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _paragraph(cls: type) -> str:
    return " ".join((cls.__doc__ or "").split())


def _words() -> str:
    rows, low = [], 0
    for name, bits in WORD_FIELDS.items():
        rows.append((f"{low + bits - 1}:{low}", f"`{name}`"))
        low += bits
    opcodes = ", ".join(f"{opcode.value} `{opcode.name}`" for opcode in Opcode)
    engines = ", ".join(f"{engine.value} `{spell(engine)}`" for engine in ENGINE_INSTRUCTIONS)
    return f"{table(('Bits', 'Field'), rows)}\n\nOpcodes: {opcodes}. Engines: {engines}."


def _operands(cls: type) -> str:
    places: dict[str, list[str]] = defaultdict(list)
    for slot in slots(cls, PRESETS[DEFAULT_PRESET]):
        if slot.bits:  # the operand of an option that is off has none
            place = f"{slot.word}[{slot.shift + slot.bits - 1}:{slot.shift}]"
            places[slot.name.partition("[")[0]].append(place)
    rows = []
    for key, field in declared(cls):
        if about := field.metadata:
            kind = about["kind"].name + f" × {about['loops']}" * bool(about["loops"])
            default = f"`{spell(field.default)}`"
            bits = " ".join(places[key]) or "absent"
            rows.append((f"`{key}`", kind, default, about["doc"], bits))
    return table(("Operand", "Kind", "Default", "Meaning", "Word[bits]"), rows)


def _instructions() -> str:
    engines = {cls: engine for engine, cls in ENGINE_INSTRUCTIONS.items()}
    parts = []
    for cls, engine in engines.items():
        parts += [f"### {cls.mnemonic}", f"Engine: `{spell(engine)}`. {inspect.getdoc(cls)}"]
        parts.append(_operands(cls))
    control = [(f"`{c.mnemonic}`", _paragraph(c)) for c in INSTRUCTIONS if c not in engines]
    return "\n\n".join([*parts, "### Control", table(("Instruction", "Effect"), control)])


def _scalar() -> str:
    rows = []
    for cls, layout in SCALAR_FIELDS.items():
        ends = itertools.pairwise([0, *itertools.accumulate(layout.values())])
        bits = [
            f"`{name}`[{high - 1}:{low}]"
            for name, (low, high) in zip(layout, ends, strict=True)
            if name not in ("opcode", *ZERO_FIELDS)
        ]
        rows.append((f"`{cls.mnemonic}`", _paragraph(cls), " ".join(bits)))
    listed = table(("Instruction", "Effect", "Bits; the others are zero"), rows)
    return f"{listed}\n\n{_enums((Operation, Condition))}"


def _choices() -> str:
    classes = ENGINE_INSTRUCTIONS.values()
    kinds: list[Kind] = [f.metadata["kind"] for c in classes for _, f in declared(c) if f.metadata]
    return _enums(dict.fromkeys(kind.enum for kind in kinds if kind.enum))


def _enums(enums: Iterable[type[IntEnum]]) -> str:
    rows = [
        (enum.__name__, ", ".join(f"`{spell(member)}`" for member in enum), _paragraph(enum))
        for enum in enums
    ]
    return table(("Kind", "Values, from 0", "Meaning"), rows)


def _config() -> str:
    rows = []
    for key in fields(Config):
        about = key.metadata
        span = "true, false" if key.type is bool else f"{about['low']:,} to {about['high']:,}"
        chip = "yes" if about["chip"] else "no"
        rows.append((f"`{key.name}`", about["doc"], span, spell(key.default), chip))
    return table(("Key", "Meaning", "Range", f"`{DEFAULT_PRESET}`", "Part of the chip"), rows)


def _registers() -> str:
    rows = []
    for register in REGISTERS.values():
        bits = [
            f"`{name}`[{f'{low + width - 1}:' * (width > 1)}{low}]"
            for name, width in register.fields.items()
            for low in [register.shift(name)]
            if name != "reserved"
        ]
        about = (register.access, " ".join(bits), register.doc)
        rows.append((f"{register.offset:#04x}", f"`{register.name}`", *about))
    return table(("Offset", "Register", "Access", "Bits", "Meaning"), rows)


def _activity() -> str:
    rows = [(f"`{bits}`", f"`{name}`", text) for name, (bits, text) in activity_bits().items()]
    return table(("Bits of `activity`", "Field", "Meaning"), rows)


def _operators() -> str:
    rows = [("TFLite", name, "exact", e.limits) for name, e in sorted(tflite.OPERATORS.items())]
    rows += [
        ("ONNX", name, entry.quantized or "in floats", entry.limits)
        for name, entry in sorted(onnx.OPERATORS.items())
    ]
    return (
        f"{table(('Format', 'Operator', 'Result', 'Types, options and limits'), rows)}\n\n"
        "An ONNX operator that is not listed also runs if the standard defines it as a function of"
        " these,\nas it does Attention, or if all its inputs are constants."
    )


TABLES = {
    "operators": _operators,
    "words": _words,
    "instructions": _instructions,
    "choices": _choices,
    "scalar": _scalar,
    "config": _config,
    "registers": _registers,
    "activity": _activity,
}
