import itertools
import random

import numpy as np
import pytest

from systolica_hdl import isa
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.isa import Activate, Fault, Halt, MatrixMultiply, ReadWeights, Segment, Space
from systolica_hdl.isa import Vectors as V
from systolica_sim.device import ChipFault, Hang, Image
from systolica_sim.golden import Golden, floats, memory
from systolica_sim.golden.float_sums import FloatWeights
from systolica_sim.golden.rounding import scale
from tests.support.interpreter import Interpreter, random_instructions, scaled

TINY = PRESETS["tiny"]


def run(chip, *program):
    code = isa.encode(program, chip.config)
    chip.load(Image(code=code, constants=bytes(64), output_bytes=64))
    chip.run()
    return chip.read(Segment.OUTPUT)


@pytest.mark.parametrize("rounding", isa.Rounding)
def test_roundings_equal_exact_arithmetic(rounding):
    r = random.Random(1)
    edges = [0, 1, -1, 3, -3, 2**24 + 1, -(2**24) - 3, 2**30, -(2**30), 2**31 - 1, -(2**31)]
    cases = list(itertools.product(edges, edges, (0, 1, 2, 30, 31, 32, 33, 62, 63)))
    for _ in range(3000):
        x, m = (r.randint(-(2**31), 2**31 - 1) >> r.randint(0, 31) for _ in range(2))
        cases.append((x, m, r.randint(0, 63)))
    assert scale(*np.array(cases).T, rounding).tolist() == [scaled(*c, rounding) for c in cases]


def test_float_rounding_is_float32s():
    x = np.random.default_rng(2).integers(-(2**31), 2**31, 10_000)
    factor = np.float32(0xC0FFEE / 2**27)
    found = scale(x, np.array(0xC0FFEE), np.array(27), isa.Rounding.FLOAT)
    assert (found == np.rint(x.astype(np.float32) * factor)).all()


@pytest.mark.parametrize("lanes, block", [(2, 1 << 17), (4, 1 << 17), (4, 7)])
def test_random_instructions_equal_a_plain_interpreter(lanes, block, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_ELEMENTS", block)
    config, generator = (
        load_config("tiny", array_size=lanes, buffer_bytes=4096),
        random.Random(block),
    )
    chip, work = Golden(config), generator.randbytes(1024)

    def state():
        buffer, rows, table = (chip._memories[space].data for space in Space)
        return {
            "buffer": buffer.reshape(-1, 1).tolist(),
            "accumulators": rows.view("<i4").reshape(-1, lanes).tolist(),
            "table": table.view("<i4").reshape(-1, 1).tolist(),
            "work": [[byte] for byte in chip.read(Segment.WORK)],
        }

    for _ in range(120):
        program = random_instructions(generator, config)
        chip.load(Image(code=isa.encode([*program, Halt()], config), work_bytes=len(work)))
        chip.write(Segment.WORK, work)
        assert chip.read(Segment.WORK) == work
        reference = Interpreter(config, state())
        for op in program:
            reference.run(op)
        chip.run()
        assert state() == reference.memories, program


def plain_float_sum(total, a, w, unpadded, size):
    """One column of one pixel, a scalar at a time, as `MatrixMultiply` defines it."""

    def flush(x):
        return np.copysign(np.float32(0), x) if abs(x) < 2.0**-126 else x

    for position, first in itertools.product(range(len(w)), range(0, w.shape[1], size)):
        tile = np.float32(0)
        for k in range(first, first + size):
            present = k < w.shape[1] and unpadded[position, k]
            product = a[position, k] * w[position, k] if present else np.float32(0)
            tile = flush(tile + flush(product))
        total = flush(total + tile)
    return total


@pytest.mark.parametrize("special", [0.0, -0.0, np.inf, np.nan])
@pytest.mark.parametrize("exponent", [0, 63, -54, -56, -60, -63])
def test_float_sums_equal_scalar_arithmetic(exponent, special):
    """The exponents lie on both sides of the least at which no result needs flushing."""
    rng = np.random.default_rng(abs(exponent))

    def bfloat16(*shape):  # of nearly equal sizes, so that sums cancel to their last bits
        values = rng.choice([-130, -129, -128, 128, 129, 130], shape) * 2.0 ** (exponent - 7)
        if exponent == 0:  # of any size, so that the order of the additions shows
            values *= 2.0 ** rng.integers(-12, 12, shape)
        return values.astype(np.float32)

    a, w = bfloat16(1, 30, 2, 7, 1), bfloat16(2, 2, 7, 6)
    a[0, 0, 0, 0], w[..., 4:] = special, 0
    unpadded = rng.random(a.shape) < 0.8
    unpadded[0, 0, 0, 0] = True
    a[~unpadded] = 0
    totals = np.full((2, 30, 6), -0.0, np.float32)
    found = FloatWeights(w, 4).accumulate(totals, a, unpadded)
    with np.errstate(all="ignore"):
        expected = [
            plain_float_sum(
                totals[g, p, c], a[0, p, ..., 0], w[g, ..., c], unpadded[0, p, ..., 0], 4
            )
            for g, p, c in np.ndindex(totals.shape)
        ]
    assert floats.to_bits(found).ravel().tolist() == floats.to_bits(np.array(expected)).tolist()


END = TINY.buffer_bytes
FAULTS = [
    (Fault.ILLEGAL_OPERAND, [isa.WriteHostMemory(segment=Segment.INPUT)]),
    (Fault.ILLEGAL_OPERAND, [ReadWeights(offset=4)]),
    (Fault.MEMORY_ADDRESS, [isa.ReadHostMemory(offset=60, size=5)]),
    (Fault.MEMORY_ADDRESS, [ReadWeights(depth=9)]),
    (Fault.BUFFER_ADDRESS, [isa.ReadHostMemory(counts=(2,), buffer_strides=(-1,))]),
    (Fault.BUFFER_ADDRESS, [ReadWeights(from_buffer=True, address=END - 3)]),
    (Fault.BUFFER_ADDRESS, [ReadWeights(depth=2), MatrixMultiply(address=END - 1, depth=2)]),
    (Fault.BUFFER_ADDRESS, [ReadWeights(), MatrixMultiply(x_start=-1)]),
    (Fault.BUFFER_ADDRESS, [Activate(channels=isa.Channels.BIAS, channel_address=END - 15)]),
    (Fault.ACCUMULATOR_ADDRESS, [ReadWeights(), MatrixMultiply(accumulator=255, counts=(2,))]),
    (Fault.ACCUMULATOR_ADDRESS, [Activate(source=V(space=Space.ACCUMULATORS, address=256))]),
    (Fault.TABLE_ADDRESS, [Activate(result=V(space=Space.TABLE, address=256))]),
    (Fault.TILE_SHAPE, [ReadWeights(depth=3, runs=2), MatrixMultiply(depth=6)]),
]


@pytest.mark.parametrize("fault, program", FAULTS)
def test_faults_name_their_cause_and_word(fault, program):
    with pytest.raises(ChipFault) as stop:
        run(Golden(TINY), *program, Halt())
    assert (stop.value.fault, stop.value.pc) == (fault, len(isa.encode(program, TINY)) // 8 - 1)


@pytest.mark.parametrize(
    "tail, fault", [(b"", Fault.CODE_ADDRESS), (bytes(8), Fault.ILLEGAL_INSTRUCTION)]
)
def test_code_that_does_not_halt(tail, fault):
    chip = Golden(TINY)
    chip.load(Image(code=isa.encode([isa.Nop()], TINY) + tail))
    with pytest.raises(ChipFault) as stop:
        chip.run()
    assert (stop.value.fault, stop.value.pc) == (fault, 1)


def test_padding_and_unused_lanes_are_not_accessed():
    padded = MatrixMultiply(address=END - 1, x_start=-2, depth=8, x_limit=1)
    last = Activate(source=V(address=END - 5, group_stride=4), result=V(group_stride=4), width=5)
    assert run(Golden(TINY), ReadWeights(depth=4, runs=2), padded, last, Halt()) == bytes(64)


def test_a_product_without_weights_hangs():
    with pytest.raises(Hang, match="waits for 2 weight rows"):
        run(Golden(TINY), ReadWeights(depth=4), MatrixMultiply(depth=6), Halt())


def test_memories_start_undefined_and_outlive_a_run():
    store, chip = isa.WriteHostMemory(segment=Segment.OUTPUT, size=64), Golden(TINY)
    assert run(chip, store, Halt()) != run(Golden(TINY, seed=1), store, Halt())
    run(chip, Activate(result=V(group_stride=4), width=64, low=7, high=7), Halt())
    assert run(chip, store, Halt()) == bytes([7] * 64)
