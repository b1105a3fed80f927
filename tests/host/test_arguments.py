"""Arguments in the forms that users have at hand work, or get advice that loses nothing."""

import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import systolica
import systolica_hdl
from systolica import SystolicaError, assemble, load_config
from systolica.api.references import ONNXRUNTIME, TFLITE_MICRO
from systolica.assembly import describe_config
from tests.support.needs import ROOT, model

DENSE = ROOT / "examples" / "dense_layer.s"
GOLDEN = "--backend=golden"
PIXELS = np.array([[0, 127], [128, 255]], np.uint8)


def copier(*tensors, size=4):
    ends = "\n".join(f".{end} {tensor}" for end in ("input", "output") for tensor in tensors)
    return assemble(f"""{ends}
        read_host_memory segment=input size={size}
        write_host_memory segment=output size={size} after=load
        halt""")


def run(*arguments, **options):
    return systolica.run(*arguments, backend="golden", **options)


def matmul(*arguments, **options):
    return systolica.matmul(*arguments, backend="golden", **options)


@pytest.mark.parametrize(
    "given, values, takes, expected",
    [
        ("uint8", [0, 255], "int8", [[-128, 127]]),
        ("uint8", [0, 100], "int8 scale=0.5", [[-128, -28]]),
        ("int8", [-128, 127], "uint8", [[0, 255]]),
        (">u2", [0, 65535], "int16", [[-32768, 32767]]),
        ("int64", [0, 255], "int8", [[-128, 127]]),
        ("int64", [-5, 100], "int8", [[-5, 100]]),
        ("int64", [-300, 300], "int8", []),
        ("int8", [-1, 1], "uint32", []),
        ("float32", [0.5, 2], "int8", []),
        ("float32", [np.nan, 2], "int8", []),
        ("float32", [-900.5, 1.1], "int8 scale=0.5 zero_point=3", [[-128, 5]]),
        ("uint8", [0, 255], "float32", []),
        ("complex64", [0, 1], "int8", []),
    ],
)
def test_following_the_advice_on_a_type_wraps_no_value(given, values, takes, expected):
    x = np.array(values, given)
    with pytest.raises(SystolicaError, match="and the model takes") as refusal:
        run(copier(f"name=x shape=2 dtype={takes}", size=2), x)
    codes = re.findall(r": ((?:np|x)\.[^;]*)", str(refusal.value))
    assert str(refusal.value).count("astype") == sum("astype" in code for code in codes)
    followed = [eval(code, {"np": np, "x": x}) for code in codes]
    assert [each.tolist() for each in followed] == expected
    assert all(each.dtype == takes.split()[0] for each in followed)


@pytest.mark.parametrize("low, high", [(-128, 128), (0, 256), (-3000, 3000), (0, 2)])
@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_matmul_takes_wide_types(dtype, low, high):
    a, b = np.random.default_rng(0).integers(low, high, (2, 5, 5), dtype)
    np.testing.assert_array_equal(matmul(a, b.tolist()).output, a @ b)


def test_matmul_refuses_what_it_would_wrap():
    with pytest.raises(SystolicaError, match=r"B has values from -1 to 40000.*scale them"):
        matmul([[1]], [[-1, 40000]])
    with pytest.raises(SystolicaError, match="needs int64"):
        matmul([[30000] * 3], [[30000]] * 3)
    assert matmul([[30000] * 3], [[30000], [-30000], [1]]).output == 30000


def test_array_files_are_inputs(command):
    program = copier("name=a shape=1,2 dtype=int8", "name=b shape=1,2 dtype=uint8")
    systolica.save_program(program, "p.tpu")
    a, b = np.int8([[1, -2]]), np.uint8([[200, 7]])
    np.save("a.npy", a)
    np.savez_compressed("b.npz", anything=b)
    np.savez("named.npz", labels=[3], b=b, a=a)
    np.savez("unnamed.npz", a, b)
    for inputs in ("named.npz", Path("unnamed.npz"), ["a.npy", b], {"b": "b.npz", "a": a}):
        outputs = run(program, inputs).outputs
        assert (outputs["a"].tolist(), outputs["b"].tolist()) == (a.tolist(), b.tolist())
    assert "[[200   7]]" in command("run", "p.tpu", "-i", "named.npz", GOLDEN)
    assert matmul(a.T, "b.npz").output.tolist() == [[200, 7], [-400, -14]]

    np.savez("other.npz", x=a, y=b)
    np.savez("objects.npz", np.array([None]))
    Path("cut.npz").write_bytes(Path("named.npz").read_bytes()[:-30])
    for name, words in [
        ("other.npz", "holds the arrays ['x', 'y'], and the model takes ['a', 'b']"),
        ("objects.npz", "not a whole .npz"),
        ("cut.npz", "not a whole .npz"),
    ]:
        assert words in command("run", "p.tpu", "-i", name, status=1)
    assert "holds 2 arrays" in command("matmul", "a.npy", "other.npz", status=1)


@pytest.mark.parametrize("name", ["a.webp", "a.JFIF", "a.bmp", "a.gif"])
def test_pictures_are_inputs(command, name):
    program = copier("name=x shape=1,2,2,1 dtype=uint8")
    systolica.save_program(program, "p.tpu")
    Image.fromarray(PIXELS).save(name, lossless=True, quality=100)
    command("run", "p.tpu", "-i", name, "-o", "y.npy", GOLDEN)
    np.testing.assert_allclose(np.load("y.npy")[0, ..., 0], PIXELS.astype(int), atol=2)
    assert (run(program, [name, Path(name)]).output == np.load("y.npy")).all()


def test_a_slice_is_a_name_or_a_shape(tmp_path):
    for shape in ((2, 4), [2, 4], np.array([2, 4]), "2 x 4"):
        assert systolica.Mesh(shape).shape == {"data": 2, "model": 4}
    np.savez(path := tmp_path / "x.npz", systolica.held_out_digits()[0][:4])
    result = run(systolica.digits_graph(), path, slice=(2, 2))
    assert (result.batch, result.stats()["chips"]) == (4, 4)
    for wrong in ("32x32", (32, 32), (2, 2, 2), 4):
        with pytest.raises(SystolicaError, match=r"largest .* 256 chips; choose from .* 16x16"):
            systolica.Mesh(wrong)


def test_a_config_takes_numpy_numbers_and_dicts():
    wanted = load_config("tiny", array_size=8, links=True, clock_mhz=50)
    keys = {"array_size": np.int64(8), "links": np.True_, "clock_mhz": np.float32(50)}
    assert repr(load_config({"preset": "tiny", **keys})) == repr(wanted)
    assert systolica.compile(systolica.digits_graph(), asdict(wanted)).target == wanted
    assert "module" in systolica_hdl.verilog({"preset": "tiny"}, "array")
    with pytest.raises(SystolicaError, match="or a dict, not 8"):
        load_config(8)


def test_programs_are_read_from_paths(tmp_path):
    program = assemble(DENSE.read_text("utf-8"))
    assert assemble(DENSE) == assemble(str(DENSE)) == program
    systolica.save_program(program, tmp_path / "p.tpu")
    assert assemble(systolica.disassemble(tmp_path / "p.tpu")) == program
    assert assemble("halt # see other.s") == assemble("halt")


def test_a_config_is_described_from_the_preset_that_it_starts_from(command):
    changes = "array_size = 4\nbuffer_bytes = 16384\naccumulator_rows = 256\nqueue_words = 32"
    Path("c.toml").write_text(f'preset = "edge-64"\n{changes}')
    Path("printed.toml").write_text(command("presets", "--config=c.toml"))
    np.save("a.npy", PIXELS)
    for config in ("c.toml", "printed.toml"):
        out = command("matmul", "a.npy", "a.npy", "--config", config, GOLDEN)
        assert "on edge-64 array_size=4 buffer_bytes=16384" in out
    assert describe_config(load_config(asdict(load_config("tiny")))) == ["tiny"]


def loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "systolica", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_presets_loads_nothing_heavy():
    assert not {"numpy", "ml_dtypes", "amaranth"} & loaded_by("presets")


def test_bfloat16_is_loaded_only_for_programs_that_have_it(tmp_path):
    np.save(a := tmp_path / "a.npy", PIXELS)
    assert "ml_dtypes" not in loaded_by("matmul", a, a, GOLDEN)
    systolica.save_program(copier("name=x shape=2 dtype=bfloat16"), program := tmp_path / "p.tpu")
    np.save(a, np.float32([1, 2]))
    assert "ml_dtypes" in loaded_by("run", program, "-i", a, GOLDEN)


@pytest.mark.parametrize(
    "name, runtime", [("sine.tflite", TFLITE_MICRO), ("mnist_int8.onnx", ONNXRUNTIME)]
)
def test_run_and_the_readme_name_the_reference_runtime(command, name, runtime):
    np.save("x.npy", np.load(model(f"{Path(name).stem}.input.npy"))[:1])
    command("compile", model(name), "-o", "p.tpu")
    direct, stored = (command("run", m, "-i", "x.npy", GOLDEN) for m in (model(name), "p.tpu"))
    assert [each for each in (TFLITE_MICRO, ONNXRUNTIME) if each in direct] == [runtime]
    assert runtime in stored
    assert runtime in " ".join((ROOT / "README.md").read_text("utf-8").split())
