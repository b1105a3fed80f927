"""Conversion of a VCD file to FST, GTKWave's compressed format, which Surfer reads too."""

import errno
import os
from pathlib import Path
from typing import Any

from pylibfst import ffi, lib

from .vcd import Variable, read_header, values


def convert(source: Path, target: Path) -> None:
    header = read_header(source)
    writer = lib.fstWriterCreate(os.fsencode(target), 1)
    if writer == ffi.NULL:
        raise OSError(ffi.errno or errno.EIO, os.strerror(ffi.errno or errno.EIO), str(target))
    try:
        lib.fstWriterSetTimescale(writer, header.exponent)
        signals = _declare(writer, header.variables)
        with source.open("rb") as lines:
            lines.seek(header.size)
            for code, value in values(lines):
                if not code:
                    lib.fstWriterEmitTimeChange(writer, int(value))
                    continue
                handle, bits = signals[code]
                if bits:
                    lib.fstWriterEmitValueChange(writer, handle, value.rjust(bits, b"0"))
                else:
                    lib.fstWriterEmitVariableLengthValueChange(writer, handle, value, len(value))
    finally:
        lib.fstWriterClose(writer)


def _declare(writer: Any, variables: list[Variable]) -> dict[bytes, tuple[int, int]]:
    """For each code, its handle and its bits, which are 0 for text."""
    signals: dict[bytes, tuple[int, int]] = {}
    open_scopes: list[str] = []

    def move_to(scopes: tuple[str, ...]) -> None:
        while tuple(open_scopes) != scopes[: len(open_scopes)]:
            lib.fstWriterSetUpscope(writer)
            open_scopes.pop()
        for name in scopes[len(open_scopes) :]:
            lib.fstWriterSetScope(writer, lib.FST_ST_VCD_MODULE, name.encode(), ffi.NULL)
            open_scopes.append(name)

    for variable in variables:
        move_to(variable.scopes)
        bits = 0 if variable.kind == "string" else variable.bits
        kind = lib.FST_VT_VCD_WIRE if bits else lib.FST_VT_GEN_STRING
        name = f"{variable.name} [{bits - 1}:0]" if bits > 1 else variable.name
        alias, _ = signals.get(variable.code, (0, bits))
        handle = lib.fstWriterCreateVar(
            writer, kind, lib.FST_VD_IMPLICIT, bits, name.encode(), alias
        )
        signals[variable.code] = handle, bits
    move_to(())
    return signals
