"""A testbench for the systolic array alone: load a tile of weights, then stream rows through it.

Run it with `python examples/bare_array.py`.
"""

import numpy as np
from amaranth.sim import Simulator, SimulatorContext

from systolica_hdl import SystolicArray

SIZE = 4
rng = np.random.default_rng(0)
WEIGHTS = rng.integers(-128, 128, (SIZE, SIZE))
VALUES = rng.integers(-128, 128, (6, SIZE))

array = SystolicArray(size=SIZE)


async def feed(ctx: SimulatorContext) -> None:
    # The tile enters a row a cycle. `load` marks its first row.
    for index, row in enumerate(WEIGHTS.tolist()):
        ctx.set(array.load, index == 0)
        ctx.set(array.weights, row)
        await ctx.tick()

    # `swap` puts the tile to use. `rows` has a bit for each of its rows that takes part.
    ctx.set(array.rows, (1 << SIZE) - 1)
    for index, row in enumerate(VALUES.tolist()):
        ctx.set(array.swap, index == 0)
        ctx.set(array.values, row)
        await ctx.tick()


async def check(ctx: SimulatorContext) -> None:
    # The array never stalls, so each row's sums come a fixed time after its values.
    await ctx.tick().repeat(SIZE + array.latency_cycles)
    sums = []
    for _ in VALUES:
        sums.append([ctx.get(column) for column in array.sums])
        await ctx.tick()
    np.testing.assert_array_equal(sums, VALUES @ WEIGHTS)
    print(f"The sums equal numpy's, after {array.latency_cycles} cycles:\n{np.array(sums)}")


if __name__ == "__main__":
    simulator = Simulator(array)
    simulator.add_clock(1e-8)
    simulator.add_testbench(feed)
    simulator.add_testbench(check)
    simulator.run()  # inside `with simulator.write_vcd("array.vcd"):` it leaves a waveform
