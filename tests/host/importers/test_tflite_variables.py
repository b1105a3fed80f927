"""Resource variables as state, from TFLite Micro to every form that a program takes."""

import numpy as np
import pytest

import systolica
from systolica import SystolicaError
from systolica.handoff.firmware import state_fills
from systolica.importers.tflite import import_tflite
from systolica.runtime.program_file import program_bytes
from systolica_hdl.isa import ReadHostMemory, Segment, WriteHostMemory
from tests.support.needs import need_tflite_micro
from tests.support.streams import Stream, handle, ring_buffer
from tests.support.tflite_writer import Value, constant
from tests.support.unusual_networks import activation

GOLDEN = {"backend": "golden"}


def check(network, config="edge-64", steps=6):
    need_tflite_micro()
    x = network.examples(steps)
    result = systolica.run(network.graph(), x, config, carry_state=True, **GOLDEN)
    for found, expected in zip(result.outputs.values(), network.expected(x, True), strict=True):
        np.testing.assert_array_equal(found, expected, str(network.model), strict=True)
    return result.program


@pytest.mark.parametrize("first", ["varied", "uniform", "none"])
@pytest.mark.parametrize("type", ["int8", "int16", "int32", "float32"])
def test_a_ring_buffer_is_exact(type, first):
    (state,) = check(
        ring_buffer(type, first), "v5e-mini" if type == "float32" else "edge-64"
    ).states
    assert first == "none" or bool(state.reset_bytes) == (first == "varied" or type == "float32")


def test_variables_that_swap_or_never_change_or_are_only_scratch():
    stream, like = Stream(), activation(2, 3)
    x = stream.input(like)
    for k, name in enumerate(("a", "b", "fixed")):
        stream.starts(name, like, np.arange(6).reshape(2, 3) * (k + 1))
    a, b = stream.read("a", like), stream.read("b", like)
    stream.assign("a", b)
    stream.assign("b", stream.model.add("ADD", [a, x], activation(2, 3), FusedActivationFunction=0))
    stream.assign("scratch", x)
    stream.assign("unread", x)
    rescaled = activation(2, 3, scale=0.7)
    outputs = (
        a,
        stream.read("b", like),
        stream.read("fixed", like),
        stream.read("scratch", rescaled),
    )
    assert [state.name for state in check(stream.network(*outputs)).states] == ["a", "b"]


def test_first_values_survive_batches_files_and_firmware(tmp_path):
    need_tflite_micro()
    network = ring_buffer("int8", "varied")
    x, program = network.examples(3), systolica.compile(network.graph(), "edge-64", batch=3)
    np.testing.assert_array_equal(systolica.run(program, x, **GOLDEN).output, *network.expected(x))
    systolica.save_program(program, tmp_path / "p.tpu")
    assert systolica.load_program(tmp_path / "p.tpu") == program
    assert systolica.assemble(systolica.disassemble(program)) == program

    work = bytearray(program.image.work_bytes)
    for offset, size, word in state_fills(program):
        work[offset : offset + size] = (word.to_bytes(4, "little") * size)[:size]
    first = network.model.subgraphs[0].operators[1].inputs[1].data
    np.testing.assert_array_equal(program.states[0].read(work), np.concatenate([first] * 3))


def test_a_uniform_first_value_needs_no_new_key():
    program = systolica.compile(ring_buffer("int8", "uniform").graph(), "edge-64")
    assert b"reset_bytes" not in program_bytes(program) and len(state_fills(program)) == 1


@pytest.mark.parametrize(("digits", "message"), [("0g", "hexadecimal"), ("000102", "to fill it")])
def test_bad_first_bytes_are_refused(digits, message):
    with pytest.raises(SystolicaError, match=message):
        systolica.assemble(f".state name=h shape=4 dtype=int8 reset_bytes={digits}\nhalt")


def test_variables_that_do_not_add_up_are_refused():
    def refusal(stream, y):
        with pytest.raises(SystolicaError) as caught:
            stream.network(y).graph()
        return str(caught.value)

    stream = Stream()
    x, y = stream.input(activation(3)), stream.read("v", activation(4))
    assert "never given a value" in refusal(stream, y)
    stream.assign("v", x)
    assert "int8 of shape (4,), and is given int8 of (3,)" in refusal(stream, y)
    stream.starts("v", activation(5), np.zeros(5))
    assert "and starts as int8 of (5,)" in refusal(stream, y)
    stream.initializer.add("MyOp", [constant([1])], Value((1,)))
    assert "its subgraph has CUSTOM 'MyOp': not supported" in refusal(stream, y)
    network = stream.network(y)
    network.model.subgraphs.clear()
    with pytest.raises(SystolicaError, match="calls a subgraph that does not exist"):
        network.graph()


def test_a_cut_keeps_the_updates_of_the_variables_that_it_reads():
    need_tflite_micro()
    network = ring_buffer()
    model, x = network.model, network.examples(3)
    window = str(model.tensors().index(model.outputs[0]))
    result = systolica.run(
        import_tflite(model.to_bytes(), None, [window]), x, carry_state=True, **GOLDEN
    )
    np.testing.assert_array_equal(result.output, *network.expected(x, carry_state=True))


def test_a_first_value_may_be_computed():
    stream, like = Stream(), activation(4)
    first = stream.initializer.add("QUANTIZE", [constant([0, 0.26, -3, 99], "float32")], like)
    stream.initializer.add("ASSIGN_VARIABLE", [handle(stream.initializer, "v"), first], [])
    y = stream.read("v", like)
    stream.assign("v", stream.input(like))
    check(stream.network(y))


def test_a_state_moves_by_one_load_and_one_store():
    program = systolica.compile(ring_buffer().graph(), "edge-64")
    transfers = [
        op for _, op, _ in program.issued() if getattr(op, "segment", None) == Segment.WORK
    ]
    assert [(type(op), op.size) for op in transfers] == [
        (ReadHostMemory, 15),
        (WriteHostMemory, 15),
    ]
