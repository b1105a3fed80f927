"""Lowering of a copy between external memory and the buffer, which needs no vector unit."""

import math

from systolica_hdl.isa import ReadHostMemory, WriteHostMemory

from ..kernels.ir import VectorKernel
from ..loops import ceil_div
from ..timing import TRANSFER_BEATS
from .emitter import Emitter
from .staging import Packing, Staged, transfer


class CopyLowering:
    """Contiguous bytes go straight to their place, such as a state into the window around it."""

    @staticmethod
    def serves(kernel: VectorKernel, emitter: Emitter) -> bool:
        source, output = kernel.copied, kernel.output
        return (
            source is not None
            and source.tensor.dtype == output.tensor.dtype
            and source.dense
            and output.dense
            and emitter.is_resident(source.tensor) != emitter.is_resident(output.tensor)
        )

    def __init__(self, kernel: VectorKernel, emitter: Emitter) -> None:
        self.kernel, self.emitter = kernel, emitter
        size = math.prod(kernel.output.shape) * kernel.output.itemsize
        self.instructions = ceil_div(size, TRANSFER_BEATS * emitter.config.port_bytes)

    def run(self) -> None:
        (source,), output, emitter = self.kernel.inputs, self.kernel.output, self.emitter
        loads = emitter.is_resident(output.tensor)
        outside, inside = (source, output) if loads else (output, source)
        staged = Staged(emitter.place(inside.tensor).address + inside.offset, inside.strides)
        packing = Packing.of(outside.shape, outside.strides, outside.itemsize)
        transfer(emitter, ReadHostMemory if loads else WriteHostMemory, outside, staged, packing)
