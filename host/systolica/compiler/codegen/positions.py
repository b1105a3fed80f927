"""The scalar code of a program with caches: it reads its position, loops and moves its cursors."""

from dataclasses import replace

from systolica_hdl.isa import (
    Branch,
    Condition,
    Instruction,
    Label,
    Operation,
    ReadHostMemory,
    ReadScalar,
    Scalar,
    Sync,
    Transfer,
)

from ...ir import Tensor
from ...runtime.program import POSITION_REGISTER
from ..kernels.ir import size_bytes
from ..kernels.program import Cursor, ScanLoop
from ..machine.accesses import Access
from .emitter import Emitter

_OFFSET_REGISTER = 1
_BLOCK_REGISTER = 3
"""Holds the first row of a scan's current block."""


def read_position(emitter: Emitter, position: Tensor) -> list[Instruction]:
    """Emit the program's first load, while the buffer is free. Returns the code that follows it."""
    place = emitter.place(position)
    assert place.segment is not None
    emitter.emit(ReadHostMemory(segment=place.segment, offset=place.address, size=4))
    return [Sync(), ReadScalar(POSITION_REGISTER)]


def loop_start(label: int) -> list[Instruction]:
    return [Sync(), Scalar(Operation.ADD, _BLOCK_REGISTER), Label(label)]


def loop_end(label: int, loop: ScanLoop) -> list[Instruction]:
    return [
        Sync(),
        Scalar(Operation.ADD, _BLOCK_REGISTER, _BLOCK_REGISTER, immediate=loop.block),
        Branch(label, Condition.LESS, _BLOCK_REGISTER, POSITION_REGISTER, loop.reach),
    ]


def emit_at_cursor(emitter: Emitter, transfer: Transfer, cursor: Cursor) -> None:
    """Emit a transfer whose offset is for the cache's first row, moved to the cursor's.

    A row outside the cache stops the chip, with the fault `index`.
    """
    rows, size = cursor.cache.shape[0], size_bytes(cursor.cache)
    row = _BLOCK_REGISTER if cursor.in_scan else POSITION_REGISTER
    prelude = (
        Scalar(Operation.INDEX, _OFFSET_REGISTER, row, immediate=rows),
        Scalar(Operation.MULTIPLY, _OFFSET_REGISTER, _OFFSET_REGISTER, immediate=size // rows),
    )
    anywhere = (Access.of(transfer.segment, emitter.place(cursor.cache).address, size),)
    touched = (anywhere, ()) if isinstance(transfer, ReadHostMemory) else ((), anywhere)
    emitter.emit(replace(transfer, indexed=(("offset", _OFFSET_REGISTER),)), prelude, *touched)
