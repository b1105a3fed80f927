"""The manual is true: its tables are current, its links lead somewhere, and its snippets run.

A page's snippets run in order, in one folder. Those marked `slow` or `untested` are only parsed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

import systolica
from benchmarks.manual import MEASURED, write_figures
from docs.generate import PAGES, regenerate
from systolica.cli import COMMANDS, build_app, main
from systolica.handoff.firmware import driver_files
from systolica_hdl.export import BLOCKS
from systolica_hdl.isa import Fault
from tests.support.needs import ROOT, model
from tests.support.tools import tool

TEXTS = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *PAGES)
}
ARRAYS = {
    "x.npy": lambda: np.load(model("kws.input.npy"))[:1],
    "angle.npy": lambda: np.load(model("sine.input.npy"))[:1],
    "clips.npy": lambda: np.load(model("dtln.input.npy"))[None, :2],
    "digits.npy": lambda: np.load(model("mnist_float.input.npy"))[:1],
    "images.npy": lambda: systolica.held_out_digits()[0][:64].reshape(-1, 64) / 16,
    "labels.npy": lambda: systolica.held_out_digits()[1][:64],
    "a.npy": lambda: np.ones((6, 8), np.int8),
    "b.npy": lambda: np.ones((8, 5), np.int8),
}
"""What a page may take its reader to have, beside the public models."""


def snippets(page, *kinds):
    blocks = re.findall(r"^```(.*?)\n(.*?)^```", TEXTS[page], re.DOTALL | re.MULTILINE)
    return [(kind, text) for kind, text in blocks if kind in kinds]


def provide(text):
    for name in re.findall(r"(?<![\w/.])\w+\.(?:npy|tflite|onnx)", text):
        written = re.search(rf'(save\("|-o |--output |, "){name}', text)
        if not (written or Path(name).exists()):
            np.save(name, ARRAYS[name]()) if name in ARRAYS else shutil.copy(model(name), name)


def run_commands(text):
    for line in text.splitlines():
        match shlex.split(line, comments=True):
            case ["systolica", *arguments]:
                with pytest.raises(SystemExit, match=r"^0$"):
                    main(arguments)
            case ["cd", folder]:
                os.chdir(folder)
            case _:
                subprocess.run(line, shell=True, check=True, env=tool("iverilog").environment)


@pytest.mark.parametrize("page", [page for page in TEXTS if snippets(page, "sh", "python")])
def test_snippets_run(page, tmp_path, monkeypatch):
    tool("verilator")
    monkeypatch.chdir(tmp_path)
    for kind, text in snippets(page, "sh", "python"):
        provide(text)
        if kind == "sh":
            run_commands(text)
        else:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
            subprocess.run([sys.executable, "-c", text], check=True, env=environment)


def test_other_commands_are_spelt_right():
    texts = [text for page in TEXTS for _, text in snippets(page, "sh slow", "sh untested")]
    commands = typer.main.get_command(build_app()).commands
    texts += [sys.modules[f"systolica.cli.{name}"].EXAMPLE for name in COMMANDS]
    lines = re.findall(r"^systolica ([^>\n]*)", "\n".join(texts), re.MULTILINE)
    assert len(lines) > len(COMMANDS)
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)


def test_the_c_snippet_compiles(tmp_path):
    ((_, text),) = snippets("docs/integration.md", "c")
    program = systolica.compile(model("kws.tflite"))
    systolica.save_c_arrays(program, tmp_path / "kws.h")
    for name, source in (driver_files(program.target) | {"snippet.c": text}).items():
        (tmp_path / name).write_text(source)
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Werror", "-c", "snippet.c"], cwd=tmp_path, check=True
    )


def test_the_scalar_loop_gathers_its_runs():
    ((_, loop),) = snippets("docs/instruction-set.md", "asm")
    store = "sync\nwrite_host_memory segment=output size=64\nhalt"
    ends = ".input name=x shape=400 dtype=uint8\n.output name=y shape=4,16 dtype=uint8"
    program = systolica.assemble(f"{ends}\n{loop}{store}", "v5e-mini")
    x = np.arange(400).astype(np.uint8)
    found = systolica.run(program, x, backend="golden").output
    np.testing.assert_array_equal(found, x.reshape(4, 100)[:, :16])


def test_generated_parts_are_current():
    assert [page for page, text in TEXTS.items() if regenerate(text) != text] == [], "make docs"


def test_a_benchmark_writes_its_own_tables_alone(tmp_path):
    tables = "<!-- measured: a -->\n| X | |\n| 1 |\n\n<!-- measured: b -->\n| X | |\n| 1 |\n"
    (page := tmp_path / "page.md").write_text(tables)
    assert write_figures("a", "| Y |\n| 3 |\n", [page]) == ["| X | |"]
    assert not write_figures("a", "Text\n| X |  |\n| 2 |\n\n| Y |\n| 3 |\n", [page])
    assert page.read_text() == tables.replace("| X | |\n| 1 |", "| X |  |\n| 2 |", 1)
    named = {name for text in TEXTS.values() for name, _ in MEASURED.findall(text)}
    assert named <= {path.stem for path in (ROOT / "benchmarks").iterdir()}


def test_everything_is_described():
    faults = TEXTS["docs/instruction-set.md"].partition("## Faults")[2].partition("## ")[0]
    assert all(f"`{fault.name.lower()}`" in faults for fault in Fault if fault)
    assert all(f"`{command}" in TEXTS["docs/command-line.md"] for command in COMMANDS)
    assert all(f"`{name}`" in TEXTS["docs/python.md"] for name in systolica.__all__)
    assert all("generated: timing" in TEXTS[f"docs/blocks/{block}.md"] for block in BLOCKS)


@pytest.mark.parametrize("page", TEXTS)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
