"""`.tpu` files: a header, then a JSON description, the machine code and the constants."""

import itertools
import json
import re
import struct
import zlib
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np

from systolica_hdl.config import (
    DEFAULT_PRESET,
    NEW_KEYS_OFF,
    SHORT_ADDRESS_BITS,
    Config,
    ConfigSource,
    default_target,
    load_config,
)
from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import read_bytes, reading
from systolica_hdl.isa import Segment
from systolica_hdl.topology import Topology

from ..files.outputs import Outputs, PathSource
from .language_program import LanguageProgram, LanguageSlice
from .program import FLOAT_TYPES, INTEGER_TYPES, Binding, Layer, Program, require_batch
from .slice_program import SliceProgram

MAGIC = b"\x89TPU\r\n\x1a\n"
FORMAT_VERSION = 1
LANGUAGE_FORMAT_VERSION = 2
"""A language model's program has entry points and a tokenizer too."""
SLICE_FORMAT_VERSION, LANGUAGE_SLICE_FORMAT_VERSION = 3, 4
"""A slice's program holds files of one of those two versions."""
MAX_SEGMENT_BYTES = (1 << 31) - 1

_HEADER = struct.Struct("<8sIIQQQ")  # magic, version, CRC-32 of the parts, and their three sizes
_MAX_FILE_BYTES = 5 << 29  # of a pipe, or of a file that does not start as a program does
_CLASSES = {FORMAT_VERSION: Program, LANGUAGE_FORMAT_VERSION: LanguageProgram}
_MAX_RANK = 32
_USER_TYPES = {kind: (kind, *FLOAT_TYPES) for kind in INTEGER_TYPES} | {
    "uint8": ("uint8", "bool", *FLOAT_TYPES),
    "int32": ("int32", "int64", *FLOAT_TYPES),
    "float32": FLOAT_TYPES,
    "bfloat16": ("bfloat16",),
}
"""For each type in the chip's memory, those that the host converts it to and from."""


def segment_limit(segment: Segment, config: Config) -> int:
    """The most bytes in a segment. Constants and work may fill a memory of over 4 GiB."""
    is_large = config.memory_bytes > 1 << SHORT_ADDRESS_BITS
    may_grow = segment in (Segment.CONSTANTS, Segment.WORK)
    return config.memory_bytes if is_large and may_grow else MAX_SEGMENT_BYTES


def target_config(
    built_for: Config | None, source: ConfigSource | None, settings: Mapping[str, object]
) -> Config:
    """The config that the user asks for: by default the one that a program was built for.

    It must have the same architecture. `Program.for_target` checks the extensions.
    """
    config = load_config(source or built_for or DEFAULT_PRESET, **settings)
    if built_for and (differences := config.differences(built_for)):
        raise SystolicaError(
            f"the program was built for another configuration: {differences}; "
            "build it again for this one, or name no configuration"
        )
    return config


def program_bytes(program: Program) -> bytes:
    """The contents of a `.tpu` file. Equal programs give equal bytes.

    New keys that are off are left out, so release 1.0 opens a program that needs none.
    """
    if isinstance(program, SliceProgram | LanguageSlice):
        return _slice_bytes(program)
    description = asdict(program)
    del description["spare_extensions"], description["runtime"]
    for key, off in NEW_KEYS_OFF.items():
        if description["config"][key] == off:
            del description["config"][key]
    for role in ("inputs", "outputs", "taps", "states"):
        for binding in description[role]:
            if not binding["reset_bytes"]:
                del binding["reset_bytes"]
    parts = [description["image"].pop(name) for name in ("code", "constants")]
    version = LANGUAGE_FORMAT_VERSION if isinstance(program, LanguageProgram) else FORMAT_VERSION
    return _file(version, description, *parts)


def _file(version: int, description: Mapping[str, Any], *parts: bytes) -> bytes:
    text = json.dumps(description, separators=(",", ":"), default=lambda number: number.item())
    body = b"".join(parts := (text.encode(), *parts))
    return _HEADER.pack(MAGIC, version, zlib.crc32(body), *map(len, parts)) + body


def _slice_bytes(program: SliceProgram | LanguageSlice) -> bytes:
    """In place of code it holds a file for each different chip, and it has no constants."""
    files: dict[bytes, int] = {}
    numbers = [files.setdefault(program_bytes(chip), len(files)) for chip in program.chips]
    description = {
        "topology": asdict(program.topology),
        "chips": numbers,
        "sizes": [*map(len, files)],
    }
    if isinstance(program, LanguageSlice):
        return _file(LANGUAGE_SLICE_FORMAT_VERSION, description, b"".join(files), b"")
    whole = {
        "batch": program.batch,
        "summary": program.summary,
        "layers": [*map(asdict, program.layers)],
    }
    return _file(
        SLICE_FORMAT_VERSION, description | whole | {"starts": program.starts}, b"".join(files), b""
    )


def _parse_slice(version: int, description: dict[str, Any], files: bytes) -> Program:
    topology = _from_json(Topology, description["topology"])
    bounds = itertools.pairwise(itertools.accumulate(description["sizes"], initial=0))
    own = FORMAT_VERSION if version == SLICE_FORMAT_VERSION else LANGUAGE_FORMAT_VERSION
    different: list[Any] = [_parse(files[start:stop], only=own) for start, stop in bounds]
    chips = [different[number] for number in description["chips"]]
    if len(chips) != topology.chips or any(chip.config != chips[0].config for chip in chips):
        raise ValueError("its chips do not make a slice")
    if version == LANGUAGE_SLICE_FORMAT_VERSION:
        if len({(chip.batch, chip.context, chip.prefill_tokens) for chip in chips}) > 1:
            raise ValueError("its chips are not of one model")
        return LanguageSlice.joining(chips, topology)
    kinds = {"batch": int, "summary": str, "layers": tuple[Layer, ...]}
    whole = {key: _from_json(kind, description[key]) for key, kind in kinds.items()}
    pairs = tuple[tuple[int, ...], ...]
    starts = [
        {k: _from_json(pairs, v) for k, v in dict(each).items()} for each in description["starts"]
    ]
    if any(at < 0 for each in starts for part in each.values() for pair in part for at in pair):
        raise ValueError("a shard starts before its tensor")
    return SliceProgram.of(chips, topology, starts, **whole)


def save_program(program: Program, path: PathSource) -> None:
    """Write a `.tpu` file."""
    with Outputs() as outputs:
        outputs.file(path).write_bytes(program_bytes(program))


def load_program(
    path: PathSource, config: ConfigSource | None = None, /, **settings: object
) -> Program:
    """Read a `.tpu` file. If a configuration is given, it must be a chip that runs the program."""
    with reading(path):
        size = Path(path).stat().st_size if _start_of(path).startswith(MAGIC) else 0
        program = _parse(read_bytes(path, max(size, _MAX_FILE_BYTES)))
    return program.for_target(target_config(default_target(program.config), config, settings))


def _start_of(path: PathSource) -> bytes:
    """The bytes that hold a file's magic number and version. A pipe is not read."""
    if not Path(path).is_file():
        return b""
    with Path(path).open("rb") as file:
        return file.read(len(MAGIC) + 4)


def holds_language_model(path: PathSource) -> bool:
    """Whether a file starts as a language model's program does."""
    with reading(path):
        start = _start_of(path)
    versions = LANGUAGE_FORMAT_VERSION, LANGUAGE_SLICE_FORMAT_VERSION
    return start in [struct.pack("<8sI", MAGIC, version) for version in versions]


def _parse(data: bytes, only: int | None = None) -> Program:
    if not data.startswith(MAGIC):
        raise SystolicaError("it is not a .tpu program; `systolica compile` makes one")
    if len(data) < _HEADER.size:
        raise SystolicaError("it is cut short inside its header; compile it again")
    _, version, checksum, *sizes = _HEADER.unpack_from(data)
    if not FORMAT_VERSION <= version <= LANGUAGE_SLICE_FORMAT_VERSION or only not in (
        None,
        version,
    ):
        raise SystolicaError(
            f"it has format version {version}, and this Systolica reads versions up to "
            f"{LANGUAGE_SLICE_FORMAT_VERSION}; compile it again"
        )
    body = data[_HEADER.size :]
    if len(body) < sum(sizes):
        raise SystolicaError(f"it is cut short by {sum(sizes) - len(body)} bytes; compile it again")
    if len(body) > sum(sizes) or zlib.crc32(body) != checksum:
        raise SystolicaError("it is damaged: its checksum does not match; compile it again")
    code_start, code_end = sizes[0], sizes[0] + sizes[1]
    try:
        description = json.loads(body[:code_start])
        code, constants = body[code_start:code_end], body[code_end:]
        if version in _CLASSES:
            description["image"] |= {"code": code, "constants": constants}
            description["config"] = _with_all_keys(description["config"])
            program: Program = _from_json(_CLASSES[version], description)
        else:
            program = _parse_slice(version, description, code)
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise SystolicaError(f"its description is damaged ({error}); compile it again") from error
    validate(program)
    return program


def _with_all_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored config, with the new keys that it lacks turned off."""
    keys = {**NEW_KEYS_OFF, **stored}
    if unknown := keys.keys() - {key.name for key in fields(Config)}:
        raise SystolicaError(
            f"it needs {min(unknown)!r}, which this version of Systolica does not know; "
            "use a newer version, or compile it again"
        )
    return keys


def _from_json(kind: Any, value: Any) -> Any:
    """Convert a parsed JSON value to the type `kind`, or raise `TypeError`."""
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        types = {field.name: field.type for field in fields(kind)}
        return kind(**{name: _from_json(types[name], item) for name, item in value.items()})
    if get_origin(kind) is tuple:
        if isinstance(value, list):
            return tuple(_from_json(get_args(kind)[0], item) for item in value)
    elif isinstance(value, bool) and isinstance(0, kind):
        return int(value)  # to Python it is a number already, but numpy takes none as a size
    elif isinstance(value, kind) or (type(value) is int and isinstance(0.0, kind)):
        return value
    raise TypeError(f"unexpected {type(value).__name__}")


def validate(program: Program) -> None:
    """Refuse a program whose segments, tensors or batch are inconsistent."""
    for segment in Segment:
        if not 0 <= program.image.size(segment) <= (most := segment_limit(segment, program.config)):
            raise SystolicaError(f"the {segment.name.lower()} segment must have 0 to {most} bytes")
    for binding in program.inputs:
        validate_binding(binding, Segment.INPUT, program.image.input_bytes)
    for binding in (*program.outputs, *program.taps):
        validate_binding(binding, Segment.OUTPUT, program.image.output_bytes)
    for binding in program.states:
        validate_binding(binding, Segment.WORK, program.image.work_bytes)
    validate_batch(program)
    if isinstance(program, LanguageProgram):
        program.require_consistent()
        for entry in program.entries:
            for binding in entry.inputs:
                validate_binding(binding, Segment.INPUT, program.image.input_bytes)
            for binding in entry.outputs:
                validate_binding(binding, Segment.OUTPUT, program.image.output_bytes)
    for bindings in (program.inputs, program.outputs, program.taps):
        names = [binding.name for binding in bindings]
        if len(set(names)) < len(names):
            raise SystolicaError(f"two tensors are named {max(names, key=names.count)!r}")


def validate_batch(program: Program) -> None:
    require_batch(batch := program.batch)
    for binding in (*program.inputs, *program.outputs, *program.taps):
        if (binding.shape or (1,))[0] % batch:
            raise SystolicaError(
                f"{binding.name!r} has shape {binding.shape}, whose leading axis does not hold a "
                f"batch of {batch}; use a batch of 1"
            )


def validate_binding(binding: Binding, segment: Segment, segment_bytes: int) -> None:
    stored = binding.chip_dtype
    limits = np.iinfo(stored if stored in INTEGER_TYPES else "int8")
    if stored not in _USER_TYPES:
        cause = f"chip_dtype must be one of {', '.join(_USER_TYPES)}, not {stored!r}"
    elif binding.dtype not in _USER_TYPES[stored]:
        cause = f"dtype must be one of {', '.join(_USER_TYPES[stored])}, not {binding.dtype!r}"
    elif binding.quantized and not 0 < (binding.scale or 0) < 1e38:
        cause = "a float type needs a positive scale"
    elif abs(binding.zero_point) >= 1 << 32:
        cause = f"its zero point, {binding.zero_point}, does not fit 32 bits"
    elif not limits.min <= binding.reset <= limits.max:
        cause = f"its reset value, {binding.reset}, does not fit {limits.dtype}"
    elif len(binding.shape) > _MAX_RANK or min(binding.shape, default=1) < 1:
        cause = f"its shape must be at most {_MAX_RANK} positive sizes"
    elif binding.offset < 0 or binding.end > segment_bytes:
        cause = f"it lies outside the {segment_bytes} bytes of its segment"
    elif len(digits := binding.reset_bytes) % 2 or re.search("[^0-9a-fA-F]", digits):
        cause = "reset_bytes must be pairs of hexadecimal digits"
    elif digits and (binding.end - binding.offset) % (len(digits) // 2):
        cause = f"its {len(digits) // 2} reset_bytes do not repeat to fill it"
    else:
        return
    raise SystolicaError(f"{segment.name.lower()} {binding.name!r}: {cause}")
