"""Running a compiled program on a device, with the chip's own integers at both ends."""

import math

import numpy as np

from systolica.compiler import compile_graph
from systolica.ir.interpreter import interpret
from systolica_hdl.isa import Segment
from systolica_sim.checker import check
from systolica_sim.golden import Golden


def execute(device, program, *inputs):
    """The outputs followed by the taps, and the run's measurement."""
    device.load(program.image)
    for binding, value in zip(program.inputs, inputs, strict=True):
        device.write(Segment.INPUT, np.asarray(value, binding.chip_dtype).tobytes(), binding.offset)
    measurement = device.run()
    data = device.read(Segment.OUTPUT)
    return [
        np.frombuffer(data, b.chip_dtype, math.prod(b.shape), b.offset).reshape(b.shape)
        for b in (*program.outputs, *program.taps)
    ], measurement


def random_values(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def assert_compiles_exactly(graph, config, seed=0, device=None):
    """The program passes the checker and equals the evaluator on random inputs. Returns it."""
    rng = np.random.default_rng(seed)
    inputs = [random_values(rng, port.tensor.shape, port.tensor.dtype) for port in graph.inputs]
    program = compile_graph(graph, config)
    assert check(program.image, config) == []
    outputs, _ = execute(device or Golden(config), program, *inputs)
    expected = interpret(graph, *inputs)
    for port, output in zip(graph.outputs, outputs, strict=True):
        np.testing.assert_array_equal(output, expected[port.tensor], port.name)
    return program
