"""The three extensions of `v5e-full`, on a chip that is small enough for Verilator."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica.compiler.memory.pool import ConstantPool
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import GIB, PRESETS
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    Fault,
    Halt,
    MatrixMultiply,
    ReadHostMemory,
    ReadWeights,
    Segment,
    Sync,
    WriteHostMemory,
    decode,
    encode,
)
from systolica_sim.backends import open_device
from systolica_sim.device import ChipFault, Image
from tests.support.chips import matrices
from tests.support.programs import execute
from tests.support.tools import SMALL_V5E_FULL as SMALL
from tests.support.tools import tool

BACKENDS = pytest.mark.parametrize("backend", ["golden", "verilator"])


def open_small(backend, **options):
    if backend == "verilator":
        tool("verilator")
    return open_device(SMALL, backend, **options)


def product(a, b, config=SMALL):
    return systolica.compile(matmul_graph(a.shape, a.dtype, b), config)


@pytest.mark.parametrize("shape", [(128, 128, 32), (1, 512, 128), (33, 70, 21), (40, 35, 9)])
def test_products_are_exact_and_take_the_estimated_time(shape):
    a, b = matrices(*shape)
    program = product(a, b)
    with open_small("verilator") as chip:
        (found,), measurement = execute(chip, program, a)
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b)
    estimate = systolica.estimate(program, SMALL)
    tolerance = 0.05 if shape[2] % SMALL.lanes else 0.03  # rows of a few bytes share banks more
    assert estimate.cycles == pytest.approx(measurement.counters.cycles, rel=tolerance)
    assert ("int8_pairs" in program.config.extensions) == (shape[1] % 2 == 0)


def test_pairs_halve_the_cycles_in_which_the_array_works():
    a, b = matrices(128, 128, 32)
    with open_small("verilator", stall_seed=3) as chip:
        (found,), measurement = execute(chip, product(a, b), a)
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b)
    assert measurement.counters.active_cycles == 128 * 128 * 32 // (2 * SMALL.cells)


@BACKENDS
def test_a_model_runs_with_its_windows_above_4_gib(backend):
    a, b = matrices(20, 64, 24)
    program = product(a, b)
    spread = replace(program, image=replace(program.image, input_bytes=5 * GIB))
    with open_small(backend) as chip:
        (found,), _ = execute(chip, spread, a)
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b)


def far_image(*program):
    code = encode([*program, Halt()], SMALL)
    return Image(code=code, input_bytes=4 * GIB + 4096, output_bytes=256, work_bytes=9 * GIB)


@BACKENDS
def test_transfers_reach_past_4_gib_and_step_across_it(backend):
    runs = {"size": 64, "counts": (4,), "buffer_strides": (64,)}
    backwards = {"memory_strides": (-64 % 2**32,), **runs}
    far = {"segment": Segment.WORK, "offset_high": 2}
    data = np.random.default_rng(0).bytes(256)
    with open_small(backend) as chip:
        chip.load(
            far_image(
                ReadHostMemory(
                    segment=Segment.INPUT, offset=2**32 - 100, memory_strides=(64,), **runs
                ),
                Sync(),
                WriteHostMemory(offset=92, **far, **backwards),
                Sync(),
                ReadHostMemory(segment=Segment.WORK, offset=2**32 - 100, offset_high=1, size=256),
                Sync(),
                WriteHostMemory(segment=Segment.OUTPUT, size=256),
            )
        )
        chip.write(Segment.INPUT, data, 4 * GIB - 100)
        chip.run()
        assert chip.read(Segment.OUTPUT) == b"".join(data[at : at + 64] for at in (192, 128, 64, 0))


@BACKENDS
@pytest.mark.parametrize(
    ("program", "fault"),
    [
        ([ReadWeights(segment=Segment.INPUT, offset=4096, offset_high=1)], Fault.MEMORY_ADDRESS),
        ([WriteHostMemory(segment=Segment.OUTPUT, offset_high=1)], Fault.MEMORY_ADDRESS),
        ([ReadWeights(segment=Segment.INPUT), MatrixMultiply(paired=True)], Fault.TILE_SHAPE),
        ([MatrixMultiply(paired=True, depthwise=True)], Fault.ILLEGAL_OPERAND),
        ([ReadWeights(paired=True, floating=True)], Fault.ILLEGAL_OPERAND),
    ],
)
def test_faults(backend, program, fault):
    with open_small(backend) as chip, pytest.raises(ChipFault) as raised:
        chip.load(far_image(*program))
        chip.run()
    assert raised.value.fault == fault


def test_code_is_the_same_whichever_other_extensions_a_chip_has():
    program = [ReadWeights(paired=True, offset_high=3), MatrixMultiply(paired=True)]
    few, all_of_them = (
        SMALL.updated(dict.fromkeys(("packed_weights", "line_buffers"), on)) for on in (False, True)
    )
    assert encode(program, few) == encode(program, all_of_them)


def test_the_compiler_reads_weights_that_lie_above_4_gib(monkeypatch):
    real = ConstantPool.offset_of
    monkeypatch.setattr(ConstantPool, "offset_of", lambda *args: real(*args) + 4 * GIB)
    a, b = matrices(20, 64, 24)
    program = product(a, b)
    ops = [each.instruction for each in decode(program.image.code, program.config)]
    assert "long_addresses" in program.config.extensions
    assert any(getattr(op, "offset_high", 0) for op in ops)

    class Far(Image):
        """As if 4 GiB of other constants came first."""

        def size(self, segment):
            return super().size(segment) + (4 * GIB if segment == Segment.CONSTANTS else 0)

    with open_small("verilator") as chip:
        chip.load(Far(**vars(program.image)))
        chip.write(Segment.CONSTANTS, bytes(len(program.image.constants)))
        chip.write(Segment.CONSTANTS, program.image.constants, 4 * GIB)
        chip.write(Segment.INPUT, a.tobytes())
        chip.run()
        assert chip.read(Segment.OUTPUT) == (a.astype(np.int32) @ b).tobytes()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"int8_pairs": True}, "needs bfloat16"),
        ({"memory_channels": 3}, "0, 2, 4 or 8"),
        ({"memory_channels": 2, "memory_bus_bits": 32}, "not both"),
    ],
)
def test_keys_that_do_not_go_together(keys, message):
    with pytest.raises(SystolicaError, match=message):
        PRESETS["edge-64"].updated(keys)
