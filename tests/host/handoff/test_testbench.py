"""The generated testbench in Icarus, where on-chip memories start unknown."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import systolica
from systolica.cli import verilog
from systolica.demo import digits_graph, held_out_digits
from systolica.handoff import testbench
from systolica.importers.matmul import matmul_graph
from systolica_hdl.config import PRESETS, load_config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import MatrixMultiply
from systolica_sim.rtl.verilator_build import chip_verilog
from tests.support.chips import image, matrices
from tests.support.needs import model
from tests.support.streams import ring_buffer
from tests.support.tools import BUILT, tool

pytestmark = pytest.mark.slow

TINY = PRESETS["tiny"]


def build(folder, program=None, inputs=None, **options):
    if program:
        files = testbench.testbench_files(program, inputs, **options)
        for name, text in (files | {"systolica.v": chip_verilog(program.target)}).items():
            (folder / name).write_text(text)
    arguments = ["-g2005", "-o", "tb.vvp", "systolica_tb.v", "systolica.v"]
    assert tool("iverilog").run(arguments, cwd=folder) == ""
    return folder


def simulate(folder):
    return tool("iverilog").run(["tb.vvp"], cwd=folder, program="vvp")


def vector(folder, name):
    return bytes.fromhex((folder / f"systolica_tb_{name}.hex").read_text())


@pytest.fixture(scope="module", autouse=True)
def cached_verilog():
    def files(config, *_, split):
        return {"systolica.v": chip_verilog(config)}

    with mock.patch("systolica.handoff.export.verilog_files", files):
        yield


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    verilog.command(folder := tmp_path_factory.mktemp("export"), "tiny")
    return build(folder)


def test_the_default_export_passes_in_our_cycles(exported):
    tool("verilator")
    ours = systolica.run(digits_graph(), held_out_digits()[0][:2], TINY, backend="verilator")
    log = simulate(exported)
    assert "PASS: 20 output bytes" in log and f"example 0: {ours.cycles} cycles" in log
    assert vector(exported, "expected") == ours.output.tobytes()
    assert {"systolica.h", "systolica.c"} < {path.name for path in exported.iterdir()}


@pytest.mark.parametrize("name", ["expected", "input", "code"])
def test_it_fails_when_one_byte_of_a_vector_is_changed(exported, name):
    path = exported / f"systolica_tb_{name}.hex"
    kept, data = path.read_text(), bytearray(vector(exported, name))
    data[0 if name == "code" else 11] ^= 0x7F
    path.write_text(data.hex(" "))
    try:
        with pytest.raises(SystolicaError, match=r"(?s)status 1:.*FAIL"):
            simulate(exported)
    finally:
        path.write_text(kept)


@pytest.mark.parametrize(
    "config",
    [
        TINY,
        load_config(
            BUILT["smallest"],
            memory_bytes_per_cycle=5.5,
            weight_bytes_per_cycle=12.3,
            memory_burst_cycles=2.5,
            memory_bus_bits=32,
        ),
    ],
    ids=["one port", "a weight port"],
)
def test_a_matrix_product_passes(tmp_path, config):
    a, b = matrices(7, 13, 9)
    build(tmp_path, systolica.compile(matmul_graph(a.shape, a.dtype, b), config), a)
    assert vector(tmp_path, "expected") == (a.astype(np.int32) @ b).astype("<i4").tobytes()
    assert "PASS: 252 output bytes" in simulate(tmp_path)


def test_a_users_model_and_inputs(tmp_path):
    np.save(tmp_path / "x.npy", np.load(model("sine.input.npy"))[:3])
    verilog.command(tmp_path, "tiny", model=model("sine.tflite"), inputs=[tmp_path / "x.npy"])
    assert vector(tmp_path, "expected") == np.load(model("sine.expected.npy"))[:3].tobytes()
    assert "PASS: 3 output bytes" in simulate(build(tmp_path))


def test_a_wrong_input_leaves_no_files(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(5, np.int8))
    with pytest.raises(SystolicaError, match="has shape"):
        verilog.command(tmp_path / "out", "tiny", inputs=[tmp_path / "x.npy"])
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]


def test_a_name_stays_text_and_a_hang_ends(tmp_path):
    name = '"); $finish; `x %d \\ é */'
    a, b = matrices(1, 2, 1)
    program = systolica.compile(matmul_graph(a.shape, a.dtype, b), TINY)
    build(tmp_path, replace(program, outputs=(replace(program.outputs[0], name=name),)))
    (tmp_path / "systolica_tb_expected.hex").unlink()
    with pytest.raises(SystolicaError, match=re.escape(f"not xx, in {name}\n")):
        simulate(tmp_path)

    code = image(TINY, MatrixMultiply()).code.ljust(len(program.image.code), b"\0")
    (tmp_path / "systolica_tb_code.hex").write_text(code.hex(" "))
    with pytest.raises(SystolicaError, match="it does not finish"):
        simulate(tmp_path)


DELAY = """
.config tiny
.input name=x shape=1,2 dtype=int16
.output name=y shape=1,2 dtype=int16
.state name=last shape=1,2 dtype=int16 reset=-300
read_host_memory segment=work size=4
read_host_memory segment=input address=8 size=4
write_host_memory segment=output size=4 after=load
write_host_memory segment=work address=8 size=4
halt
"""


@pytest.mark.parametrize(("carry_state", "second"), [(False, [-300, -300]), (True, [1, 2])])
def test_state_is_reset_or_carried(tmp_path, carry_state, second):
    program, x = systolica.assemble(DELAY), np.array([[1, 2], [3, 4]], np.int16)
    assert "PASS" in simulate(build(tmp_path, program, x, carry_state=carry_state))
    assert vector(tmp_path, "expected") == np.array([-300, -300, *second], "<i2").tobytes()


def test_a_state_starts_with_first_values_that_vary(tmp_path):
    network = ring_buffer("int8", "varied")
    program = systolica.compile(network.graph(), TINY)
    assert "PASS" in simulate(build(tmp_path, program, network.examples(2), carry_state=True))
