"""Filling the vector unit's lookup table, which takes a cycle for each entry."""

import numpy as np

from systolica_hdl.isa import Activate, Space, Vectors

from ..kernels.ir import constant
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
