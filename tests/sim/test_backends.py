"""The RTL against the golden model and numpy, and the two simulators against each other."""

import numpy as np
import pytest

import systolica
from systolica_sim.backends import open_device
from tests.support.fuzz.legal import outcome
from tests.support.fuzz.programs import Generator
from tests.support.needs import model
from tests.support.tools import BUILT, tool


def verilator(config, **options):
    tool("verilator")
    return open_device(config, "verilator", **options)


@pytest.mark.parametrize(("name", "stall_seed"), [("tiny", None), ("smallest", 5)])
def test_both_simulators_agree_cycle_for_cycle(name, stall_seed):
    config = BUILT[name]
    generator = Generator(config, seed=5, table=False)
    image = generator.image(generator.steps(8))
    with (
        verilator(config, stall_seed=stall_seed) as fast,
        open_device(config, "amaranth", stall_seed=stall_seed) as slow,
    ):
        assert outcome(fast, generator, image) == outcome(slow, generator, image)


SHAPES = [(1, 1, 1), (5, 7, 3), (33, 65, 34), (3000, 3, 2), (2, 20_000, 3), (3, 2, 1100)]


@pytest.mark.parametrize("name", BUILT)
def test_matmul_equals_numpy(name):
    tool("verilator")
    rng = np.random.default_rng(0)
    for case, (m, k, n) in enumerate(SHAPES):
        types = [np.iinfo(("int8", "uint8")[case >> side & 1]) for side in range(2)]
        a, b = (
            rng.choice([t.min, t.max, *rng.integers(t.min, t.max, 4)], shape).astype(t.dtype)
            for t, shape in zip(types, [(m, k), (k, n)], strict=True)
        )
        result = systolica.matmul(a, b, BUILT[name], backend="verilator", stall_seed=case)
        np.testing.assert_array_equal(result.output, a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("backend", ["golden", "amaranth", "verilator"])
def test_sine_is_exact_on_every_back_end(backend):
    if backend == "verilator":
        tool(backend)
    some = slice(None, None, 8 if backend == "amaranth" else 1)
    inputs, expected = (np.load(model(f"sine.{part}.npy"))[some] for part in ("input", "expected"))
    result = systolica.run(model("sine.tflite"), inputs, "tiny", backend=backend)
    np.testing.assert_array_equal(result.output, expected)
