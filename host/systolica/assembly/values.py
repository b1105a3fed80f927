"""Parsing `key=value` pairs into the dataclass, such as an instruction, that has those fields."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, fields
from enum import IntEnum
from typing import Any, get_args, get_origin

from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.isa import Engine

from .syntax import EMPTY

_FLAGS = {"true": True, "false": False, "1": True, "0": False}


def declared(cls: type, prefix: str = "") -> Iterator[tuple[str, Field]]:
    """The keys of a dataclass. Those of a group of operands are dotted."""
    for field in fields(cls):
        if "group" in field.metadata:
            yield from declared(field.metadata["group"], f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def convert(cls: type, keys: Mapping[str, list[str]], symbols: Mapping[str, int]) -> dict[str, Any]:
    """The values of those keys of `cls` that are given."""
    known, values = dict(declared(cls)), {}
    for key, items in keys.items():
        if key not in known:
            raise unknown("key", key, known)
        try:
            values[key] = _value(known[key], items, symbols)
        except SystolicaError as error:
            raise SystolicaError(f"{key}: {error}") from error
    return values


def construct(cls: type, values: Mapping[str, Any], prefix: str = "") -> Any:
    """An instance of `cls` from values under dotted keys, as `convert` returns them."""
    arguments = {}
    for field in fields(cls):
        key = prefix + field.name
        if "group" in field.metadata:
            arguments[field.name] = construct(field.metadata["group"], values, f"{key}.")
        elif key in values:
            arguments[field.name] = values[key]
        elif field.default is MISSING:
            raise SystolicaError(f"{key} is missing")
    return cls(**arguments)


def _value(field: Field, items: list[str], symbols: Mapping[str, int]) -> Any:
    if field.name == "after":
        return tuple(_dependency(item, symbols) for item in items)
    if field.name == "indexed":
        pairs = (item.partition(":") for item in items)
        return tuple((name.lower(), scalar(int, register, symbols)) for name, _, register in pairs)
    kinds = get_args(field.type) or (field.type,)
    most = field.metadata.get("loops", len(items)) if get_origin(field.type) is tuple else 1
    if len(items) > most:
        raise SystolicaError(f"{len(items)} values are too many; it takes at most {most}")
    if get_origin(field.type) is not tuple:
        return scalar(kinds[0], items[0], symbols)
    return tuple(scalar(kinds[0], item, symbols) for item in items if items != [EMPTY])


def _dependency(item: str, symbols: Mapping[str, int]) -> tuple[Engine, int]:
    engine, colon, distance = item.partition(":")
    return scalar(Engine, engine, symbols), scalar(int, distance, symbols) if colon else 1


def scalar(kind: Any, word: str, symbols: Mapping[str, int]) -> Any:
    """Parse one word as a boolean, an enum, a string or a number, as `kind` says."""
    if issubclass(kind, bool | IntEnum):
        choices = _FLAGS if kind is bool else {member.name.lower(): member for member in kind}
        if word.lower() not in choices:
            raise unknown("flag value" if kind is bool else kind.__name__.lower(), word, choices)
        return choices[word.lower()]
    try:
        if kind is str:
            return json.loads(word) if word.startswith('"') else word
        if word.lower() in symbols:
            return kind(symbols[word.lower()])
        return float(word) if kind is float else int(word, 10 if word.isdecimal() else 0)
    except (ValueError, OverflowError):
        wanted = {str: "a JSON string", float: "a number"}.get(kind, "a whole number or a symbol")
        raise SystolicaError(f"{word!r} is not {wanted}") from None
