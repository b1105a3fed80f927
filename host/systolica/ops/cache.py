"""The primitives that use a state as a cache: its first axis is a position that varies by run.

Each takes that position as an int32 scalar, which must be one and the same input of the graph.
"""

from dataclasses import dataclass

import numpy as np

from ..ir import Graph, Primitive, require
from ..ir.interpreter import Values, interpret
from ..ir.types import INT32, Shape, Tensor


def _require_rows(position: Tensor, cache: Tensor, rows: int) -> None:
    require((position.shape, position.dtype) == ((), INT32), "its position is no int32 scalar")
    require(cache.rank and rows <= cache.shape[0], f"shape {cache.shape} has no {rows} rows")


@dataclass(frozen=True)
class DynamicSlice(Primitive):
    """So many `rows` of a cache, from the position on."""

    rows: int
    selects = True

    def shape(self, cache: Tensor, position: Tensor) -> Shape:
        _require_rows(position, cache, self.rows)
        return (self.rows, *cache.shape[1:])

    def evaluate(self, cache: np.ndarray, position: np.ndarray) -> np.ndarray:
        return cache[position : position + self.rows]


@dataclass(frozen=True)
class DynamicUpdateSlice(Primitive):
    """A cache with new rows from the position on. They are written in place, so the result must be
    that state's next value, and nothing else may read its old one."""

    selects = True

    def shape(self, cache: Tensor, position: Tensor, rows: Tensor) -> Shape:
        _require_rows(position, cache, rows.shape[0])
        fits = (rows.shape[1:], rows.dtype) == (cache.shape[1:], cache.dtype)
        require(fits, "the new rows differ from the cache's in shape or type")
        return cache.shape

    def evaluate(self, cache: np.ndarray, position: np.ndarray, rows: np.ndarray) -> np.ndarray:
        updated = cache.copy()
        updated[position : position + len(rows)] = rows
        return updated


@dataclass(frozen=True)
class Scan(Primitive):
    """A loop that runs `body` on each `block` of the caches' rows that starts below the position
    plus `reach`. So it takes time for the rows that are in use, and none for the others.

    The inputs are the position, so many `caches`, and tensors that each iteration sees whole. The
    body's inputs are the caches' blocks and then those tensors. Its states start from their reset,
    and carry values from one iteration to the next. The last iteration's output is the result.
    """

    body: Graph
    caches: int
    block: int
    reach: int

    def shape(self, position: Tensor, *operands: Tensor) -> Shape:
        for index, (x, parameter) in enumerate(zip(operands, self.body.inputs, strict=True)):
            shape = x.shape
            if index < self.caches:
                _require_rows(position, x, self.block)
                require(shape[0] % self.block == 0, "a cache does not hold whole blocks")
                shape = (self.block, *shape[1:])
            require(parameter.tensor.type[:2] == (shape, x.dtype), "its body takes other inputs")
            require(not x.is_constant, "a constant belongs in its body")
        (output,) = self.body.outputs
        return output.tensor.shape

    def dtype(self, *inputs: Tensor) -> np.dtype:
        return self.body.outputs[0].tensor.dtype

    def evaluate(self, position: np.ndarray, *operands: np.ndarray) -> np.ndarray:
        values: Values = {}
        for first in range(0, int(position) + self.reach, self.block):
            blocks = (cache[first : first + self.block] for cache in operands[: self.caches])
            values = interpret(self.body, *blocks, *operands[self.caches :], previous=values)
        return values[self.body.outputs[0].tensor]
