"""Small programs on the whole chip in Verilator."""

import numpy as np

from systolica.compiler import compile_graph
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import PRESETS
from systolica_hdl.isa import Halt, encode
from systolica_sim import toolchain
from systolica_sim.backends import open_device
from systolica_sim.device import ChipFault, Image
from tests.support.needs import need
from tests.support.programs import execute

WINDOW_BYTES = 1001
"""Not whole beats, so a window's last beat also holds bytes that are not its own."""


def open_chip(preset, **options):
    need(toolchain.find("verilator"), "Verilator")
    return open_device(PRESETS[preset], "verilator", **options)


def image(config, *program, ending=None):
    """`program` and a halt, or else the bytes of `ending`."""
    code = encode(program, config) + (encode([Halt()], config) if ending is None else ending)
    sizes = dict.fromkeys(("input_bytes", "output_bytes", "work_bytes"), WINDOW_BYTES)
    return Image(code=code, constants=np.random.default_rng(0).bytes(WINDOW_BYTES), **sizes)


def ending(device, loaded=None):
    """The fault and its program counter, or None after a halt."""
    if loaded:
        device.load(loaded)
    try:
        device.run()
    except ChipFault as fault:
        return fault.fault, fault.pc
    return None


def assert_multiplies(chip, a, b):
    """Returns the run's measurement."""
    program = compile_graph(matmul_graph(a.shape, a.dtype, b), chip.config)
    (product,), measurement = execute(chip, program, a)
    np.testing.assert_array_equal(product, (a.astype(np.int64) @ b).astype(np.int32))
    return measurement


def matrices(m, k, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(-128, 128, (m, k), np.int8), rng.integers(-128, 128, (k, n), np.int8)
