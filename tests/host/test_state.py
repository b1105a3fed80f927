"""LSTMs and their state, from TFLite Micro to every form that a program takes."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import SystolicaError
from systolica.api import Divergence, Session
from systolica.ir.interpreter import interpret
from systolica.ops.product import ArrayProduct
from systolica_hdl.isa import Segment
from systolica_sim.golden import Golden
from tests.support.needs import model, need_tflite_micro
from tests.support.random_networks import LSTM, random_network, single_operator, stateful_network
from tests.support.tflite_writer import Value, constant
from tests.support.tools import tool

GOLDEN = {"backend": "golden"}


@pytest.fixture(scope="module")
def stream():
    """A program, four examples, and the runtime's outputs for them alone and as one stream."""
    need_tflite_micro()
    network = stateful_network()
    x = network.examples(4)
    (alone,), (carried,) = network.expected(x), network.expected(x, carry_state=True)
    assert all((a != b).any() for a, b in zip(alone[1:], carried[1:], strict=True))
    return systolica.compile(network.graph(), "edge-64"), x[0], alone, carried


def test_random_lstms_carry_their_state_as_the_runtime_does():
    need_tflite_micro()
    for seed in range(100, 120):
        network = single_operator(LSTM, seed)
        graph, x, values = network.graph(), network.examples(3), None
        for example, expected in zip(*x, *network.expected(x, carry_state=True), strict=True):
            values = interpret(graph, example, previous=values)
            np.testing.assert_array_equal(values[graph.outputs[0].tensor], expected, f"{seed}")


@pytest.mark.parametrize("config", ["tiny", "edge-256"])
def test_compiled_networks_of_lstms_carry_their_state(config):
    need_tflite_micro()
    kinds = [LSTM, LSTM, LSTM, "RESHAPE", "SQUEEZE", "UNPACK", "TRANSPOSE", "MUL"]
    states = 0
    for seed in range(6):
        network = random_network(seed, layers=5, size=4, kinds=kinds)
        x = network.examples(3)
        result = systolica.run(network.graph(), x, config, carry_state=True, **GOLDEN)
        for found, expected in zip(result.outputs.values(), network.expected(x, True), strict=True):
            np.testing.assert_array_equal(found, expected, str(network.model), strict=True)
        states += len(result.program.states)
    assert states >= 8


def test_time_steps_share_their_weights():
    nodes = stateful_network().graph().nodes
    weights = [node.inputs[1] for node in nodes if isinstance(node.op, ArrayProduct)]
    assert len(weights) > 2 == len(set(weights))


def test_examples_are_independent_unless_asked(stream):
    program, x, alone, carried = stream
    np.testing.assert_array_equal(systolica.run(program, x, **GOLDEN).output, alone)
    result = systolica.run(program, x, carry_state=True, **GOLDEN)
    np.testing.assert_array_equal(result.output, carried)


def test_a_session_keeps_its_state_until_a_reset(stream):
    program, x, alone, carried = stream
    with Session(program, **GOLDEN) as session:
        np.testing.assert_array_equal(session.run(x[:1]).output, carried[:1])
        with pytest.raises(SystolicaError, match="takes int8"):
            session.run(x.astype(np.int16))
        np.testing.assert_array_equal(session.run(x[1:]).output, carried[1:])
        session.reset()
        np.testing.assert_array_equal(session.run(x[3:]).output, alone[3:])
    with pytest.raises(SystolicaError, match="closed"):
        session.run(x)


def test_a_batch_carries_separate_streams(stream):
    _, x, alone, carried = stream
    graph = stateful_network().graph()
    with Session(graph, batch=2, **GOLDEN) as session:
        np.testing.assert_array_equal(session.run(x[[3, 0]]).output, alone[[3, 0]])
        np.testing.assert_array_equal(session.run(x[[2, 1]]).output[1], carried[1])
        with pytest.raises(SystolicaError, match="2 streams"):
            session.run(x)
    with pytest.raises(SystolicaError, match="batch of 1 to carry state"):
        systolica.run(graph, x[:2], batch=2, carry_state=True, **GOLDEN)


def test_files_keep_states_and_the_batch(tmp_path):
    program = systolica.compile(stateful_network().graph(), batch=3)
    assert any(state.reset for state in program.states)
    systolica.save_program(program, tmp_path / "p.tpu")
    assert systolica.load_program(tmp_path / "p.tpu") == program
    assert systolica.assemble(systolica.disassemble(program)) == program


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (".state name=h shape=2 dtype=int8 reset=128", "does not fit int8"),
        (".segment work 3\n.state name=c shape=2 dtype=int16", "outside the 3 bytes"),
        (".batch 2\n.input name=x shape=3 dtype=int8", "does not hold a batch of 2"),
        (".batch 0", "not from 1"),
    ],
)
def test_bad_directives_are_refused(text, message):
    with pytest.raises(SystolicaError, match=message):
        systolica.assemble(f"{text}\nhalt")


def test_a_check_sees_a_wrong_state_that_no_output_shows_yet(stream, monkeypatch):
    program, x, _, carried = stream
    cell = program.states[1]

    class Other(Golden):
        name = "other"

    class Forgetful(Other):
        def run(self, progress=None):
            super().run()
            self.write(Segment.WORK, b"\x55\x55", cell.offset)

    def run(chip):
        def opener(config, backend, **_):
            return Golden(config) if backend == Golden.name else chip(config)

        monkeypatch.setattr("systolica.api.session.open_device", opener)
        return systolica.run(program, x, carry_state=True, check=True)

    np.testing.assert_array_equal(run(Other).output, carried)
    with pytest.raises(Divergence, match=f"in example 0, '{cell.name}' has 21845"):
        run(Forgetful)


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, lambda x: constant(np.zeros(x.shape), "int16", scale=0.1), "state is int8, not int16"),
        (1, lambda _: None, "no input gate"),
        (2, lambda w: replace(w, zero=3), "weights have a zero point"),
        (3, lambda w: replace(w, scale=[0.1] * w.shape[0]), "scale for each channel"),
        (6, lambda w: constant(w.data[:, 1:], "int8", scale=0.1), "weights differ in shape"),
        (10, lambda _: constant([1], "int16"), "peepholes"),
        (13, lambda b: constant(b.data[1:]), "biases do not fit"),
        (16, lambda _: constant([[1]], "int8"), "a projection"),
        (18, lambda h: constant(np.zeros(h.shape), "int8", scale=h.scale), "not a variable"),
        (19, lambda c: replace(c, scale=4.0), "cell state has a scale of 4"),
        (19, lambda _: Value((1, 99), "int16", 2**-11, variable=True), "does not fit a batch"),
        (21, lambda _: constant([1], "int16"), "layer norms"),
    ],
)
def test_lstms_outside_the_limits_are_refused(index, change, message):
    network = stateful_network()
    inputs = network.model.operators[0].inputs
    inputs[index] = change(inputs[index])
    with pytest.raises(SystolicaError, match=message):
        network.graph()


@pytest.mark.parametrize("preset", ["edge-64", "edge-256"])
@pytest.mark.parametrize("name", ["mnist_lstm", "dtln"])
def test_public_lstms_are_exact_on_the_rtl(name, preset):
    tool("verilator")
    x, expected = (np.load(model(f"{name}.{part}.npy"))[:2] for part in ("input", "expected"))
    result = systolica.run(model(f"{name}.tflite"), x, preset, backend="verilator")
    np.testing.assert_array_equal(result.output, expected, strict=True)
    assert result.cycles <= {"mnist_lstm": 42_000, "dtln": 55_000}[name]
