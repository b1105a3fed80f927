"""A file as people really save it gives the clean file's result."""

import re
from pathlib import Path

import numpy as np
import pytest

import systolica
from systolica.files.images import read_labels
from tests.support.damage import ASSEMBLY, CONFIG, TABLES
from tests.support.needs import model

ODD_FOLDER = "Mes modèles (v2) 模型"
SAVINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "a byte-order mark": lambda text: f"\ufeff{text}",
    "no last line ending": str.rstrip,
    "blank rows at the end": lambda text: f"{text}\n  \n\n",
    "spaces at the ends of lines": lambda text: text.replace("\n", " \t\n"),
}
BLANK_ROWS = {"blank rows": lambda text: "\n" + re.sub(r"(?<!\\)\n", "\n\n", text)}


def shouted(text):
    """Capitals for all but the names that a user gave."""
    return re.sub(r"name=\S+|operator=\S+|(\S+)", lambda m: m[0].upper() if m[1] else m[0], text)


def layers(path):
    return [(layer.shape, layer.macs) for layer in systolica.estimate(path, "tiny").layers]


FORMATS = {
    "toml": (
        CONFIG,
        systolica.load_config,
        BLANK_ROWS | {"capitals": lambda t: re.sub(r'(?m)^\w+|".*"', lambda m: m[0].upper(), t)},
    ),
    "s": (
        ASSEMBLY,
        systolica.compile,
        BLANK_ROWS | {"capitals": shouted, "tabs": lambda text: text.replace(" ", "\t")},
    ),
    "csv": (
        TABLES[0],
        layers,
        BLANK_ROWS
        | {"capitals": str.upper, "a title": lambda text: f"My network\n{text}"}
        | {
            repr(mark): lambda text, mark=mark: text.replace(", ", mark).replace(",", mark)
            for mark in ";\t"
        },
    ),
    "txt": (
        "0 cat\n1 dog\n2 crème brûlée\n",
        read_labels,
        BLANK_ROWS | {"commas": lambda t: re.sub(r"(\d) ", r"\1,", t)},
    ),
}


@pytest.mark.parametrize(
    ("suffix", "saving"),
    [(suffix, name) for suffix, (*_, own) in FORMATS.items() for name in SAVINGS | own],
)
def test_text(suffix, saving, tmp_path):
    text, read, own = FORMATS[suffix]
    (folder := tmp_path / ODD_FOLDER).mkdir()
    (clean := tmp_path / f"clean.{suffix}").write_bytes(text.encode())
    (odd := folder / f"é 1.{suffix.upper()}").write_bytes((SAVINGS | own)[saving](text).encode())
    assert odd.read_bytes() != clean.read_bytes()
    assert read(odd) == read(clean)


@pytest.mark.parametrize("suffix", FORMATS)
def test_another_encoding_gets_a_message(suffix, tmp_path):
    text, read, _ = FORMATS[suffix]
    (path := tmp_path / f"wide.{suffix}").write_text(text, encoding="utf-16")
    with pytest.raises(systolica.SystolicaError, match="not UTF-8"):
        read(path)


LAYOUTS = {
    "Fortran order": np.asfortranarray,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "both": lambda x: np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "config"), [("int16", "tiny"), ("float32", "v5e-mini")])
def test_matrices(command, layout, dtype, config):
    a, b = np.arange(-6, 6, dtype=dtype).reshape(3, 4), np.arange(20, dtype=dtype).reshape(4, 5)
    (folder := Path(ODD_FOLDER)).mkdir()
    paths = [folder / f"{name} é.npy" for name in "abc"]
    np.save(paths[0], LAYOUTS[layout](a))
    np.save(paths[1], LAYOUTS[layout](b))
    command("matmul", *paths[:2], "-o", paths[2], "--config", config, "--backend=golden")
    np.testing.assert_array_equal(np.load(paths[2]), a @ b)


@pytest.mark.parametrize("name", ["kws.tflite", "mnist_int8.onnx"])
def test_a_models_input(command, name):
    x, y = (np.load(model(f"{Path(name).stem}.{part}.npy"))[:2] for part in ("input", "expected"))
    (folder := Path(ODD_FOLDER)).mkdir()
    (folder / name).write_bytes(model(name).read_bytes())
    np.save(folder / "x.npy", LAYOUTS["both"](x))
    command("run", folder / name, "-i", folder / "x.npy", "-o", folder / "y", "--backend=golden")
    np.testing.assert_array_equal(np.load(folder / "y"), y)


def test_an_array_of_objects_is_never_unpickled(command):
    class Touches:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    np.save("a.npy", np.array([[Touches()]]))
    assert "not a whole .npy file of numbers" in command("matmul", "a.npy", "a.npy", status=1)
    assert not Path("ran").exists()


def test_a_file_without_an_end_is_refused(command):
    assert "larger than the limit of 1 MiB" in command("presets", "--config=/dev/zero", status=1)


@pytest.mark.parametrize(
    ("text", "words"), [("", "sets nothing"), ("arrays = 1\nARRAYS = 2", "given twice")]
)
def test_a_doubtful_config_file_is_refused(command, text, words):
    Path("chip.toml").write_text(text)
    assert words in command("presets", "--config=chip.toml", status=1)
