"""No output replaces an input, and a command's outputs are replaced together or not at all."""

import errno
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import systolica
from systolica import SystolicaError
from systolica.files.outputs import Outputs
from tests.support.needs import ROOT

GOLDEN = "--backend=golden"
FLOAT = "--config=v5e-mini"
RUN = ("run", "dense.s", "-i", "x.npy")
SMALL = ("matmul", "a.npy", "a.npy", "--config=tiny")
TRAIN = ("train", "f.npy", "f.npy", "--sizes=4,4", "--loss=squared_error", GOLDEN)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples" / "dense_layer.s", "dense.s")
    np.save("x.npy", np.ones((3, 6), np.int8))
    np.save("a.npy", np.ones((2, 2), np.int8))
    np.save("f.npy", np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32))
    Path("tiny.toml").write_text('preset = "tiny"')
    Path("v5e.toml").write_text('preset = "v5e-mini"')
    Path("kept").write_text("an earlier result")
    Path("photos").mkdir()
    Image.new("L", (2, 2), 99).save("photos/1.png")
    x, y = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 4])] for n in "xy")
    weights = [numpy_helper.from_array(np.eye(4, dtype=np.float32), "w")]
    graph = helper.make_graph([helper.make_node("MatMul", "xw", "y")], "g", x, y, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, "ext.onnx", save_as_external_data=True, location="ext.data", size_threshold=0)


def contents():
    paths = (path for path in Path().rglob("*") if path.name != ".lock")
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def refused(command):
    def call(*arguments):
        before, error = contents(), command(*arguments, status=1)
        assert contents() == before
        return error

    return call


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    "arguments, read",
    [
        (("compile", "ext.onnx", FLOAT, "-o"), "ext.data"),
        (("compile", "ext.onnx", "--config=v5e.toml", "-o"), "v5e.toml"),
        (("run", "ext.onnx", FLOAT, "-i", "f.npy", GOLDEN, "-o"), "ext.data"),
        (("estimate", "ext.onnx", FLOAT, "--stats"), "ext.data"),
        (("report", "ext.onnx", FLOAT, "-o"), "ext.data"),
        (("quantize", "ext.onnx", "-i", "f.npy", "-o"), "ext.data"),
        (("quantize", "ext.onnx", "-i", "photos", "--scaling=0..1", "-o"), "photos/1.png"),
        ((*RUN, GOLDEN, "-o"), "x.npy"),
        ((*RUN, "--config=tiny.toml", "--vcd"), "tiny.toml"),
        (("matmul", "a.npy", "a.npy", "--config=tiny.toml", GOLDEN, "--stats"), "tiny.toml"),
        (("asm", "dense.s", "--config=tiny.toml", "-o"), "tiny.toml"),
        (("synth", "--target=xc7", "--config=tiny.toml", "--stats"), "tiny.toml"),
        ((*TRAIN, "--config=v5e.toml", "-o"), "v5e.toml"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_no_file_that_is_read_can_be_written(refused, arguments, read, alias):
    if alias:
        alias(read, read := "alias")
    assert "also an input" in refused(*arguments, read)


@pytest.mark.parametrize(
    "arguments, name",
    [
        (("verilog", "--block=array"), "systolica_array.v"),
        (("synth", "--target=xc7"), "timing.json"),
        (("sweep", "dense.s", "--vary=batch=1"), "sweep.csv"),
        (("sweep", "dense.s", "--vary=batch=1"), "points.jsonl"),
        (("sweep", "dense.s", "--vary=batch=1"), "tops_by_arrays.png"),
    ],
)
@pytest.mark.slow
def test_nor_can_it_be_among_a_folders_files(refused, arguments, name):
    Path("out").mkdir()
    shutil.copy("tiny.toml", f"out/{name}")
    assert "also an input" in refused(*arguments, f"--config=out/{name}", "-o", "out")


def test_python_calls_protect_what_they_read():
    before, x = contents(), np.load("x.npy")
    for call in (
        lambda: systolica.run("dense.s", x, vcd="dense.s", backend="amaranth"),
        lambda: systolica.Session("dense.s", vcd="x.npy", backend="amaranth").run("x.npy"),
        lambda: systolica.matmul(x, x.T, "tiny.toml", vcd="tiny.toml", backend="amaranth"),
        lambda: systolica.quantize("ext.onnx", np.load("f.npy"), "ext.data"),
    ):
        with pytest.raises(SystolicaError, match="also an input"):
            call()
    assert contents() == before


def test_a_dump_that_fails_replaces_nothing(command, refused):
    run = ("run", "ext.onnx", FLOAT, "-i", "f.npy", GOLDEN, "--dump-all")
    command(*run, "all")
    (dump,) = Path("all").iterdir()
    assert "another output" in refused(*run, "all", "-o", dump)
    dump.unlink()
    dump.mkdir()
    assert "it is a folder" in refused(*run, "all", "-o", "kept")
    assert "it is a file" in refused(*run, "x.npy", "-o", "kept")


def test_a_waveform_waits_for_the_other_outputs(refused):
    Path("halt.s").write_text(".config tiny array_size=2 accumulator_rows=64\nhalt")
    options = ["--backend=amaranth", "--vcd=kept", "--stats=kept.gtkw"]
    assert "another output" in refused("run", "halt.s", *options)


@pytest.mark.parametrize("failure", [PermissionError(errno.EPERM, "no"), KeyboardInterrupt()])
@pytest.mark.parametrize("hard_links", [True, False])
def test_a_move_that_fails_puts_the_earlier_ones_back(monkeypatch, failure, hard_links):
    def replace(source, target, real=Path.replace):
        if target.name == "last":
            raise failure
        return real(source, target)

    def no_links(*_):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(Path, "replace", replace)
    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", no_links)
    before = contents()
    with pytest.raises((SystolicaError, KeyboardInterrupt)), Outputs() as staging:
        for path in (staging.file("kept"), staging.folder("a/b") / "c", staging.file("last")):
            path.write_text("new")
    assert contents() == before


@pytest.mark.parametrize("mode", [0o600, 0o755, 0o444])
def test_overwriting_keeps_modes_and_links(command, mode):
    Path("kept").chmod(mode)
    Path("link").symlink_to("kept")
    command(*SMALL, GOLDEN, "-o", "link")
    assert np.load("kept").tolist() == [[2, 2], [2, 2]]
    with Outputs() as staging:
        (staging.folder(".") / "link").write_text("again")
    assert Path("link").is_symlink() and Path("kept").read_text() == "again"
    assert stat.S_IMODE(Path("kept").stat().st_mode) == mode


def test_a_pipe_is_written_to_and_not_replaced(command):
    os.mkfifo("pipe")
    end = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    command(*SMALL, GOLDEN, "-o", "pipe")
    assert os.read(end, 999).startswith(b"\x93NUMPY")
    with Outputs() as staging:
        (staging.folder(".") / "pipe").write_text("again")
    assert os.read(end, 999) == b"again" and Path("pipe").is_fifo()
    os.close(end)


@pytest.mark.parametrize("loop", ["loop", "loop/inside", "loop.png"])
@pytest.mark.parametrize(
    "arguments",
    [
        ("run",),
        ("run", "dense.s", "-i"),
        *((*RUN, GOLDEN, o) for o in ("-o", "--stats", "--vcd", "--dump-all", "--labels")),
        ("estimate",),
        ("disasm",),
        ("asm", "-o", "kept"),
        ("compile", "dense.s", "-o"),
        ("matmul", "a.npy"),
        ("report", "dense.s", "-o"),
        ("quantize", "ext.onnx", "-o", "kept", "--scaling=0..1", "-i"),
        ("quantize", "-o", "kept", "-i", "f.npy"),
        ("sweep", "dense.s", "-o"),
        ("sweep", "-o", "out"),
        ("synth", "--target=xc7", "-o"),
        ("verilog", "-o"),
        ("demo", "-o"),
        ("presets", "--config"),
    ],
    ids=" ".join,
)
def test_a_loop_of_links_gets_a_message(refused, arguments, loop):
    for name in ("loop", "loop.png"):
        Path(name).symlink_to(name)
    if arguments[-2:] == ("dense.s", "-i") and loop == "loop.png":
        arguments = ("run", "ext.onnx", FLOAT, "-i")  # a model that can take a picture
    assert "links form a loop" in refused(*arguments, loop)


@pytest.fixture
def snapshot():
    """The model as the Hugging Face cache holds it."""
    Path("hub/blobs").mkdir(parents=True)
    (folder := Path("hub/snapshots/abc/onnx")).mkdir(parents=True)
    for blob, name in enumerate(("ext.onnx", "ext.data")):
        shutil.copy(name, f"hub/blobs/{blob}")
        (folder / name).symlink_to(f"../../../blobs/{blob}")
    return folder / "ext.onnx"


def test_a_model_in_the_hugging_face_cache_is_read(command, refused, snapshot):
    assert systolica.compile(snapshot, "v5e-mini") == systolica.compile("ext.onnx", "v5e-mini")
    command("quantize", snapshot, "-i", "f.npy", "-o", "int8.onnx")
    assert "also an input" in refused("compile", snapshot, FLOAT, "-o", "hub/blobs/1")


def test_other_ways_out_of_the_cache_are_refused(refused, snapshot):
    data = snapshot.with_suffix(".data")
    for target, words in (Path("ext.data").resolve(), "outside"), ("ext.data", "form a loop"):
        data.unlink()
        data.symlink_to(target)
        assert words in refused("estimate", snapshot, FLOAT)
    model = onnx.load("ext.onnx", load_external_data=False)
    for location in ("../../../blobs/1", str(Path("hub/blobs/1").resolve())):
        model.graph.initializer[0].external_data[0].value = location
        snapshot.write_bytes(model.SerializeToString())
        assert "outside the model's folder" in refused("estimate", snapshot, FLOAT)
