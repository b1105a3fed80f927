"""Filling the vector unit's lookup table, which takes a cycle for each entry."""

from collections.abc import Collection, Sequence

import numpy as np

from systolica_hdl.isa import Activate, Space, Vectors

from ..kernels.ir import Kernel, MatrixKernel, VectorKernel, constant
from ..loops import split
from ..memory.constants import table_entries
from .emitter import Emitter, element
from .staging import Slots


def table_slot_bytes(table: np.ndarray, emitter: Emitter) -> int:
    """The slot through which a table is loaded: at most a quarter of the scratch space."""
    return min(table_entries(table).nbytes, emitter.staging_bytes // 16 * 4)


def load_table(emitter: Emitter, table: np.ndarray, slot: Slots | None = None) -> None:
    """Copy `table` into the vector unit, unless it is there already.

    Without a `slot` it takes new scratch space, so no kernel may have tiles staged at that time.
    """
    if emitter.table == (key := table.astype(np.int32).tobytes()):
        return
    emitter.table = key
    entries, size = constant("table", table_entries(table)), table_slot_bytes(table, emitter)
    slot = slot or Slots.carve(emitter, [(size, 1)])[0]
    for part in split(range(len(table)), size // entries.itemsize):
        address = slot.load(entries.box([part])).address
        source = Vectors(
            address=address,
            element=element(entries.tensor),
            broadcast=True,
            strides=entries.strides,
        )
        result = Vectors(address=part.start, space=Space.TABLE, strides=(1,))
        emitter.emit(Activate(source=source, result=result, counts=(len(part),), width=1))


def early_tables(
    kernels: Sequence[Kernel], resident: Sequence[Collection[bytes]]
) -> dict[Kernel, tuple[np.ndarray, str]]:
    """The tables to load ahead of their use, with their layers, by the kernel that each precedes.

    That is the first kernel after a product, once the table is free. The vector unit has idle time
    there, and a last softmax does not wait for its table. One that is `resident` loads quickly.
    """
    early: dict[Kernel, tuple[np.ndarray, str]] = {}
    place = None
    for at, kernel in enumerate(kernels):
        if tables := _tables(kernel):
            if place is not None and table_entries(tables[0]).tobytes() not in resident[at]:
                early[kernels[place]] = tables[0], kernel.layer
            place = None
        elif place is None and isinstance(kernel, MatrixKernel):
            place = at + 1
    return early


def _tables(kernel: Kernel) -> list[np.ndarray]:
    found = [op.table for op in kernel.ops] if isinstance(kernel, VectorKernel) else []
    if isinstance(kernel, MatrixKernel):
        found.append(kernel.requantization.table)
    return [table for table in found if table is not None]
