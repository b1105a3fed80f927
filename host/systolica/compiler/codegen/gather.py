"""Lowering of gathers: the scalar unit turns each index into the offset of one load."""

from systolica_hdl.isa import Operation, ReadHostMemory, ReadScalar, Scalar, Space, Sync

from ..kernels.ir import GatherKernel, size_bytes
from ..loops import MAX_COUNT, ceil_div, tiles
from ..machine.accesses import Access
from .emitter import Emitter, ProductTail
from .staging import Slots

_REGISTER = 1
"""The scalar register that holds an index, and then the offset of its row."""
_SLOTS_IN_SCRATCH = 8
"""A slot takes at most this part of the scratch space, which leaves half to other kernels."""


class GatherLowering:
    """The tiles, scratch space and instructions of one gather."""

    def __init__(self, kernel: GatherKernel, emitter: Emitter) -> None:
        self.kernel, self.emitter = kernel, emitter
        outer, count, inner = shape = kernel.output.shape
        room, size = emitter.staging_bytes // _SLOTS_IN_SCRATCH, kernel.table.itemsize
        inner = min(inner, room // size)
        outer = min(outer, room // (inner * size), MAX_COUNT)
        count = min(count, room // max(outer * inner * size, kernel.indices.itemsize))
        wanted = [(count * kernel.indices.itemsize, 2), (outer * count * inner * size, 2)]
        self.tile, self.slots = (outer, count, inner), Slots.carve(emitter, wanted)
        outer_tiles, index_tiles, inner_tiles = map(ceil_div, shape, self.tile)
        transfers = sum(not emitter.is_resident(v.tensor) for v in (kernel.indices, kernel.output))
        self.instructions = outer_tiles * inner_tiles * (shape[1] + index_tiles * transfers)
        emitter.tail = ProductTail()

    def run(self) -> None:
        kernel, emitter, (indices, outputs) = self.kernel, self.emitter, self.slots
        table, size = kernel.table, kernel.table.itemsize
        place = emitter.place(table.tensor)
        assert place.segment is not None
        whole_table = Access.of(place.segment, place.address, size_bytes(table.tensor))
        to_offset = (  # check the index against the table's length, and scale it to bytes
            Scalar(Operation.INDEX, _REGISTER, _REGISTER, immediate=table.shape[1]),
            Scalar(Operation.MULTIPLY, _REGISTER, _REGISTER, immediate=table.strides[1]),
        )
        for box in tiles(kernel.output.shape, self.tile):
            first, (index_stride,) = indices.load(kernel.indices.box(box[1:2]))
            rows = table.box([box[0], range(1), box[2]])
            reads = (
                whole_table,
                Access.of(Space.BUFFER, first, len(box[1]) * kernel.indices.itemsize),
            )
            loops = len(box[0]) > 1
            with outputs.store(kernel.output.box(box)) as (address, strides):
                for at in range(len(box[1])):
                    load = ReadHostMemory(
                        segment=place.segment,
                        offset=place.address + rows.offset,
                        address=address + at * strides[1],
                        size=len(box[2]) * size,
                        counts=(len(box[0]),),
                        memory_strides=(rows.strides[0] if loops else 0,),
                        buffer_strides=(strides[0] if loops else 0,),
                        indexed=(("offset", _REGISTER),),
                    )
                    index = ReadScalar(result=_REGISTER, address=first + at * index_stride)
                    # The scalar unit must not read an index before the engines have written it.
                    prelude = (index, *to_offset) if at else (Sync(), index, *to_offset)
                    emitter.emit(load, prelude, reads)
