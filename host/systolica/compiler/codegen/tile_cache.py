"""Equal strips of a layer share one search for their tiling, and so one layout of its weights."""

import copy
from collections.abc import Hashable

from ..kernels.ir import MatrixKernel
from ..kernels.mappings import Mapping, mappings
from .emitter import Emitter
from .matmul import MatrixLowering
from .tiling import Tiling


class TileCache:
    """Makes the code generators of products, and remembers their tilings."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._tilings: dict[Hashable, Tiling] = {}

    def lowering(self, kernel: MatrixKernel, follower_beats: int) -> MatrixLowering:
        emitter, views = self._emitter, (*kernel.inputs, kernel.output)
        if kernel.stacked or kernel.shared_weights:  # their layout is given
            return MatrixLowering(kernel, emitter, follower_beats, None)
        operands = tuple((v.shape, v.strides, emitter.is_resident(v.tensor)) for v in views)
        layer = kernel.layer, kernel.weights, kernel.requantization, kernel.window
        key = layer, operands, emitter.staging_bytes, follower_beats
        known = _for_kernel(self._tilings[key], kernel) if key in self._tilings else None
        lowering = MatrixLowering(kernel, emitter, follower_beats, known)
        self._tilings[key] = lowering.tiling
        return lowering


def _for_kernel(tiling: Tiling, kernel: MatrixKernel) -> Tiling:
    """The same tiling, of a kernel that differs only in where its operands lie."""
    work = copy.copy(tiling.work)
    like = (each for each in mappings(kernel, work.config) if _kind(each) == _kind(work.mapping))
    work.mapping = next(like)
    work.kernel = work.mapping.kernel
    return tiling._replace(work=work)


def _kind(mapping: Mapping) -> tuple[object, ...]:
    """All that tells a mapping from the others of its kernel."""
    fields = vars(mapping).values()
    return tuple(each.weights.shape if isinstance(each, MatrixKernel) else each for each in fields)
