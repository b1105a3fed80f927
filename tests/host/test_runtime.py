from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import SystolicaError, assemble
from systolica.api import Divergence
from systolica.runtime.profile import profile
from systolica_hdl.isa import Activate, Engine, MatrixMultiply, Rounding
from systolica_sim import checker
from systolica_sim.device import Counters, Measurement, Trace
from systolica_sim.golden import Golden
from tests.support.needs import ROOT

DENSE = ROOT / "examples" / "dense_layer.s"


def copier(inputs, outputs, size):
    return assemble(f"""
        {inputs}
        {outputs}
        read_host_memory segment=input size={size}
        write_host_memory segment=output size={size} after=load
        halt""")


def run(*arguments, **options):
    return systolica.run(*arguments, backend="golden", **options)


def test_every_public_name_loads():
    assert all(getattr(systolica, name) for name in systolica.__all__)


@pytest.mark.parametrize("shape", [(2, 3), (1, 2, 3), (4, 2, 3), (4, 1, 2, 3)])
def test_outputs_hold_examples_as_the_inputs_did(shape):
    program = copier(*(f".{end} name=x shape=1,2,3 dtype=int16" for end in ("input", "output")), 12)
    x = np.asfortranarray(np.arange(np.prod(shape)).reshape(shape) * 300, ">i2")
    result = run(program, x)
    np.testing.assert_array_equal(result.output, x.astype("int16"), strict=True)
    assert result.notes == () and result.cycles is None


@pytest.mark.parametrize("even, steps", [(False, [1, -3, 2, 124]), (True, [0, -2, 2, 124])])
def test_float_ends_are_converted_and_said_to_be(even, steps):
    tensor = "name=x shape=4 dtype=float32 chip_dtype=int8 scale=0.5 zero_point=3"
    program = copier(f".input {tensor} ties_to_even={even}", f".output {tensor}", 4)
    result = run(program, np.array([0.25, -1.25, 0.75, np.inf]))
    assert result.output.tolist() == [step / 2 for step in steps]
    assert [note.split()[2] for note in result.notes] == ["quantizes", "dequantizes"]
    with pytest.raises(SystolicaError, match="NaN"):
        run(program, np.full(4, np.nan))


def test_several_inputs_and_outputs():
    ends = [
        f".{e} name=a shape=1,2 dtype=int8\n.{e} name=b shape=1,1 dtype=uint8"
        for e in ("input", "output")
    ]
    program, a, b = copier(*ends, 3), np.int8([[1, -2], [3, 4]]), np.uint8([[200], [7]])
    outputs = run(program, {"b": b, "a": a}).outputs
    assert (outputs["a"].tolist(), outputs["b"].tolist()) == (a.tolist(), b.tolist())
    for inputs, words in [
        ([a], "1 inputs were given"),
        ([a, b[:1]], "'a' has 2, 'b' has 1"),
        ([a, b.astype("int8")], "'b' is int8, and the model takes uint8"),
        ([a.reshape(1, 4), b], r"shape \(1, 4\); the model takes \(2,\)"),
        ([a[:0], b[:0]], "empty"),
    ]:
        with pytest.raises(SystolicaError, match=words):
            run(program, inputs)


def test_matmul_takes_arrays_of_any_order():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 11, 11), np.int8)
    found = systolica.matmul(a[:1], b.T.view(np.uint8), backend="golden").output
    np.testing.assert_array_equal(found, a[:1].astype("int32") @ b.T.view(np.uint8), strict=True)


def test_cycles_are_shared_out_among_layers():
    program = assemble("""
        .layer name=a operator=CONV shape=1 macs=640
        .layer name=b operator=SOFTMAX shape=1 macs=0
        .for 0
        read_weights depth=3
        matrix_multiply depth=3
        .for 1
        activate
        write_host_memory segment=output size=5 counts=2
        halt""")
    engines = (Engine.WEIGHTS, Engine.MATRIX, Engine.VECTOR, Engine.STORE)
    trace = Trace(
        started={e: [at] for e, at in zip(engines, (2, 4, 25, 60), strict=True)},
        retired={e: [at] for e, at in zip(engines, (9, 25, 60, 68), strict=True)},
        array=[(0, "instructions"), (2, "weight_stall"), (10, "active"), (25, "instructions")],
    )
    counters = Counters(**dict.fromkeys(Counters.__annotations__, 70))
    a, b = profile(program, Measurement(counters=counters, trace=trace))
    assert (a.cycles, a.utilization, a.moved_bytes) == (25, 0.4, 24)
    assert a.waits == {"weight_stall": 8, "instructions": 2}
    assert (b.cycles, b.moved_bytes) == (45, 10)
    assert b.waits == {"vector": 35, "store": 8, "instructions": 2}


@pytest.fixture
def faulty(monkeypatch):
    """Makes each RTL back end a golden model that runs `bug(op)` in place of each `op`."""

    def plant(bug, seed=0):
        class Faulty(Golden):
            name = "faulty"

            def load(self, image):
                assert not [p for p in checker.check(image, self.config) if p.kind != "hazard"]
                super().load(image)

            def _run_instruction(self, op, fifo):
                super()._run_instruction(bug(op), fifo)

        def opener(config, backend, **_):
            return Golden(config) if backend == Golden.name else Faulty(config, seed=seed)

        monkeypatch.setattr("systolica.api.session.open_device", opener)

    return plant


def truncates(op):
    return replace(op, rounding=Rounding.FLOOR) if isinstance(op, Activate) else op


def drops_sign(op):
    return replace(op, unsigned=True) if isinstance(op, MatrixMultiply) else op


@pytest.mark.parametrize(
    "bug, instruction, place",
    [(truncates, 4, "buffer byte 128"), (drops_sign, 3, "accumulator row 2, lane 0")],
)
def test_check_names_the_first_difference(faulty, bug, instruction, place):
    faulty(bug)
    x = np.zeros((3, 6), np.int8)
    x[2, 0] = -1
    with pytest.raises(Divergence, match=f"layer 'dense', instruction {instruction}") as stop:
        systolica.run(DENSE, x, check=True)
    assert (stop.value.layer, stop.value.place) == ("dense", place)


def test_check_tells_undefined_memory_from_a_bug(faulty):
    faulty(lambda op: op, seed=1)
    program = assemble(
        ".output name=y shape=8 dtype=int8\nwrite_host_memory segment=output size=8\nhalt"
    )
    with pytest.raises(Divergence, match="reads what it has not written"):
        systolica.run(program, check=True)
