"""The registers of every cell of the array, cycle by cycle, during a small product."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from amaranth import Fragment, Signal
from amaranth.sim import Simulator, SimulatorContext

from systolica_hdl.errors import SystolicaError
from systolica_hdl.interfaces.operands import OPERAND
from systolica_hdl.matrix.array import SystolicArray

MAX_DEPTH = 8
MAX_SIDE = 32
_REGISTERS = ("next_weight", "weight_in_use", "value", "product", "total")
_FLAGS = ("valid", "load", "swap")


@dataclass(frozen=True, kw_only=True)
class Recording:
    """`cells[name][cycle, row, column]` is one of a cell's registers or flags.

    Tile t's weights enter from cycle `loads[t]`, and the rows of `a` from `swaps[t]`, one in each
    cycle. A row's sums show in `sums[cycle]` after `latency_cycles`.

    `deskew[cycle, stage, column]` is a register of the delay line under a column. Column c has
    `size - 1 - c` of them, and the rest are 0.
    """

    size: int
    latency_cycles: int
    loads: list[int]
    swaps: list[int]
    cells: dict[str, np.ndarray]
    deskew: np.ndarray
    sums: np.ndarray

    def product(self, rows: int, columns: int) -> np.ndarray:
        """The sums that left the array, put side by side."""
        tiles = [self.sums[swap + self.latency_cycles :][:rows] for swap in self.swaps]
        return np.hstack(tiles)[:, :columns]


def record(a: np.ndarray, b: np.ndarray) -> Recording:
    """Run `a @ b` in Amaranth's simulator, on the smallest array that has a row for each of b's."""
    _require_small(a, b)
    (rows, depth), columns = a.shape, b.shape[1]
    size = max(2, 1 << (depth - 1).bit_length())
    array = SystolicArray(size=size)
    swaps = [size + tile * max(rows, size) for tile in range(-(-columns // size))]
    loads = [0, *swaps[:-1]]
    cycles = swaps[-1] + rows + array.latency_cycles

    weights, values = np.zeros((2, cycles, size), np.int64)
    valid = np.zeros(cycles, np.int64)
    for tile, (load, swap) in enumerate(zip(loads, swaps, strict=True)):
        part = b[:, tile * size :][:, :size]
        weights[load : load + depth, : part.shape[1]] = part
        values[swap : swap + rows, :depth] = a
        valid[swap : swap + rows] = (1 << depth) - 1

    design = Fragment.get(array, None)
    grid = design.find_subfragment("grid")
    probes = [_probes(grid.find_subfragment(f"cell_{r}_{c}")) for r, c in np.ndindex(size, size)]
    delays = _registers(design.find_subfragment("deskew"))
    samples, sums, deskew = [], [], np.zeros((cycles, size - 1, size), np.int64)

    async def bench(ctx: SimulatorContext) -> None:
        for cycle in range(cycles):
            ctx.set(array.load, cycle in loads)
            ctx.set(array.swap, cycle in swaps)
            ctx.set(array.weights, weights[cycle].tolist())
            ctx.set(array.values, values[cycle].tolist())
            ctx.set(array.rows, int(valid[cycle]))
            samples.append([[ctx.get(probe) for probe in cell] for cell in probes])
            sums.append([ctx.get(column) for column in array.sums])
            for column in range(size):
                stages = (signal for name, signal in delays.items() if f"lane{column}_" in name)
                for stage, signal in enumerate(stages):
                    deskew[cycle, stage, column] = ctx.get(signal.as_signed())
            await ctx.tick("sync")

    simulator = Simulator(design)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    planes = np.moveaxis(np.reshape(samples, (cycles, size, size, -1)), -1, 0)
    return Recording(
        size=size,
        latency_cycles=array.latency_cycles,
        loads=loads,
        swaps=swaps,
        cells=dict(zip((*_REGISTERS, *_FLAGS), planes, strict=True)),
        deskew=deskew,
        sums=np.array(sums),
    )


def _registers(block: Any) -> dict[str, Signal]:
    """Registers are not ports, and Amaranth has no public way to look one up by name."""
    return {signal.name: signal for signal in block.statements["sync"]._lhs_signals()}


def _probes(cell: Any) -> list[Signal]:
    """A cell's signals, in the order of `_REGISTERS` and then `_FLAGS`."""
    registers, wave = _registers(cell), cell.origins[0].east
    return [*(registers[name] for name in _REGISTERS), *(wave[flag] for flag in _FLAGS)]


def _require_small(a: np.ndarray, b: np.ndarray) -> None:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or 0 in (*a.shape, *b.shape):
        raise SystolicaError(
            f"cannot multiply shapes {a.shape} and {b.shape}: give (M, K) and (K, N), not empty"
        )
    if len(b) > MAX_DEPTH or max(len(a), b.shape[1]) > MAX_SIDE:
        raise SystolicaError(
            f"shapes {a.shape} and {b.shape} are too large to draw: K may be {MAX_DEPTH}, and "
            f"M and N {MAX_SIDE}; take a corner of each"
        )
    limit = 1 << OPERAND.width - 1
    for name, matrix in (("A", a), ("B", b)):
        if matrix.dtype.kind not in "iu":
            raise SystolicaError(f"{name} is {matrix.dtype}; the array takes integers")
        if not -limit <= int(matrix.min()) <= int(matrix.max()) < limit:
            raise SystolicaError(
                f"{name} goes from {matrix.min()} to {matrix.max()}; "
                f"a cell takes {-limit} to {limit - 1}"
            )
