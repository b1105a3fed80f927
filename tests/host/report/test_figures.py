"""What the report's page says, against the result and the command."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import systolica
from systolica.demo import digits_graph
from systolica.report.figures import figures
from systolica.report.occupancy import Access, occupancy
from systolica.report.timeline import Timeline
from systolica_hdl.config import PRESETS
from systolica_hdl.isa import Space
from systolica_hdl.isa.footprint import Region
from tests.host.report.reading import DENSE, column, numbers, report, texts
from tests.support.needs import model
from tests.support.tools import tool

HOSTILE = "</script><!--<img src=x onerror=alert(1)>\"'&amp; {{ 7*7 }} ${x} é"


@pytest.fixture
def table(tmp_path):
    """A layer that waits for its weights, and one that uses each weight many times."""
    (path := tmp_path / "layers.csv").write_text("Layer,M,N,K\nthin,1,200,300\nfat,200,60,64")
    return path


def test_the_page_shows_the_rtl_s_numbers(visit, tmp_path):
    tool("verilator")
    result = systolica.run(model("kws.tflite"), np.load(model("kws.input.npy"))[:1], "edge-64")
    counters, layers = result.measurement.counters, result.layers
    systolica.write_report(result, tmp_path / "page.html", advice=False)
    page = visit(tmp_path / "page.html")

    assert page.inner_text("#source") == "Measured on the RTL in Verilator"
    kinds = ("active", "weight_stall", "weight_shift", "other")
    spent = [getattr(counters, f"{kind}_cycles") for kind in kinds]
    assert numbers(page, "#cycles .key :nth-child(3)") == spent
    padded = 64 * counters.active_cycles - result.macs
    assert numbers(page, "#macs .key :nth-child(3)") == [result.macs, padded]
    assert sum(numbers(page, column(page, "Padded"))) == padded
    assert numbers(page, column(page, "Cycles")) == [layer.cycles for layer in layers]
    assert page.locator("circle").count() == sum(layer.macs > 0 for layer in layers)
    assert page.text_content("#limits").endswith("ridge at 8")

    of_layers, *others, in_all = (
        int(number.replace(",", ""))
        for number in re.findall(r"\d[\d,]*\d|\d", page.inner_text("#other-bytes"))
    )
    assert of_layers == sum(numbers(page, column(page, "Bytes")))
    assert of_layers + sum(others) == in_all == counters.read_bytes + counters.written_bytes
    assert min(others) >= 0


@pytest.mark.parametrize("preset", PRESETS)
def test_the_page_agrees_with_the_command(preset, table, visit, tmp_path, capsys):
    assert report(table, "--config", preset, "--no-advice", "-o", tmp_path / "page.html") == 0
    printed, page = capsys.readouterr().out, visit(tmp_path / "page.html")
    result = systolica.estimate(table, preset)

    cycles, _, utilization, *_ = page.locator("#headline b").all_text_contents()
    assert cycles == f"{result.cycles:,}"
    assert utilization == f"{result.utilization:.1%}"
    assert cycles in printed
    assert utilization in printed
    assert texts(page, "Util.") == [f"{layer.utilization:.1%}" for layer in result.layers]
    assert page.text_content("#limits").startswith(f"{result.program.peak_macs:,} MACs a cycle")


@pytest.mark.parametrize(("chips", "mesh"), [(1, None), (4, "2x2")])
def test_every_array_of_every_chip_counts(visit, tmp_path, chips, mesh):
    (table := tmp_path / "layers.csv").write_text("Layer,M,N,K\nfc,200,60,64")
    result = systolica.estimate(table, "v5e-mini", slice=mesh)
    systolica.write_report(result, tmp_path / "page.html", advice=False)
    page = visit(tmp_path / "page.html")

    macs, peak = 200 * 60 * 64, chips * 4 * 8 * 8
    utilization = f"{macs / (peak * result.cycles):.1%}"
    assert page.locator("#headline b").all_text_contents()[2] == utilization
    assert page.text_content("#layers td:nth-child(10)") == f"{result.layers[0].utilization:.1%}"
    limits = f"{peak:,} MACs a cycle, {chips * 64} bytes a cycle: ridge at 4"
    assert page.text_content("#limits") == limits
    padded = peak * result.measurement.counters.active_cycles - macs
    assert numbers(page, "#macs .key :nth-child(3)") == [macs, padded]
    assert sum(numbers(page, "#layers td:nth-child(6)")) == padded > 0
    assert "4 arrays of 8×8" in page.inner_text("#hardware")


@pytest.mark.parametrize("traffic", ["moved_bytes", "weight_bytes"])
def test_plot_and_table_name_the_memory_bound_layers(traffic, table, visit, tmp_path):
    assert report(table, "--config=edge-64", "--no-advice", "-o", tmp_path / "page.html") == 0
    page = visit(tmp_path / "page.html")
    page.select_option("#traffic", traffic)
    assert texts(page, "Bound") == ["memory", "compute"]
    (named,) = page.locator("#memory-bound button").all_text_contents()
    assert "thin" in named
    assert sorted(page.locator("#roofline .label").all_text_contents()) == ["0", "1"]


def test_weights_that_come_through_the_buffer_count_as_weights():
    result = systolica.estimate(model("mnist_lstm.tflite"), "edge-64")
    shown = figures(Timeline(result), "")["layers"]
    assert all(layer["weight_bytes"] > 0 for layer in shown if layer["macs"])


def test_the_advice_is_what_its_flags_give(table, visit, tmp_path, capsys):
    assert report(table, "--config=edge-64", "-o", tmp_path / "page.html") == 0
    page = visit(tmp_path / "page.html")
    lines = page.locator("#advice li").all_text_contents()
    promised = [re.search(r"([\d,]+) cycles an example", line)[1] for line in lines]
    assert len(promised) == 3
    assert promised == sorted(promised, key=lambda text: int(text.replace(",", "")))
    flags = page.locator("#advice code").all_text_contents()
    for flag, cycles in zip(flags, promised, strict=True):
        capsys.readouterr()
        other = [*flag.split(), "--no-advice", "-o", tmp_path / "other.html"]
        assert report(table, "--config=edge-64", *other) == 0
        assert cycles in capsys.readouterr().out


def test_names_stay_text(visit, tmp_path):
    result = systolica.estimate(digits_graph(), "v1")
    name = f"{HOSTILE}\u202e\ud800"
    layers = tuple(replace(layer, name=name, operator=name) for layer in result.program.layers)
    result = replace(result, program=replace(result.program, layers=layers))
    systolica.write_report(
        result, tmp_path / "a.html", title=name, perfetto=tmp_path / "a.json", advice=False
    )
    page = visit(tmp_path / "a.html")
    shown = HOSTILE + r"\u{202e}\u{d800}"
    assert set(page.locator("h1, td:nth-child(2), td:nth-child(3)").all_text_contents()) == {shown}
    page.locator("circle").last.hover(force=True)
    assert shown in page.text_content("#tip")
    assert not page.locator("img").count()
    assert page.inner_text("#source") == "Estimated by the timing model"
    assert page.text_content("#limits").endswith("ridge at 1,350")
    events = json.loads((tmp_path / "a.json").read_text())["traceEvents"]
    assert {e["name"] for e in events if e.get("cat") == "matrix_multiply"} == {name}


def test_a_program_without_layers(visit, tmp_path):
    program = replace(systolica.compile(DENSE), layers=(), instruction_layers=())
    systolica.write_report(result := systolica.estimate(program), tmp_path / "page.html")
    assert numbers(visit(tmp_path / "page.html"), "td:nth-child(8)") == [result.cycles]
    (layer,) = figures(Timeline(result), "")["layers"]
    assert layer["issued_macs"] == 3 * 2 * 16  # three rows through two tiles


def test_perfetto_s_slices_do_not_overlap(tmp_path):
    trace = tmp_path / "trace.json"
    assert report(DENSE, "-o", tmp_path / "a.html", "--perfetto", trace, "--set=clock_mhz=700") == 0
    events, measurement = json.loads(trace.read_text())["traceEvents"], systolica.estimate(DENSE)
    threads = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    slices = {
        name: [(e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == tid]
        for name, tid in threads.items()
    }
    assert all(a[1] <= b[0] + 1e-9 for track in slices.values() for a, b in pairwise(track))
    assert slices["array"][-1][1] == pytest.approx(measurement.cycles / 700, abs=1e-3)
    for engine, retired in measurement.measurement.trace.retired.items():
        ends = [end for _, end in slices[engine.name.lower()]]
        assert ends == pytest.approx([cycle / 700 for cycle in retired], abs=1e-3)
    rows = [e["args"]["live"] for e in events if e["name"] == "accumulator rows"]
    assert rows == [0, 3, 0]


def test_values_live_from_their_writer_to_their_last_reader():
    def run(start, count, stride=1):
        return [Region(Space.BUFFER, start, (count,), (stride,))]

    accesses = [
        Access(1, 5, [], run(0, 10)),
        Access(2, 6, run(50, 4), [Region(Space.BUFFER, 20, (3, 2), (1, 1))]),  # 4 bytes, unread
        Access(7, 30, run(0, 3, 2), []),
        Access(8, 12, run(6, 4), run(6, 4)),  # in place
    ]
    assert occupancy(accesses, Space.BUFFER) == ([0, 1, 2, 5, 6, 12, 30], [0, 10, 14, 11, 7, 3, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one model"),
        ([DENSE, "--backend=golden"], "counts no cycles"),
        ([DENSE, "--perfetto=page.html"], "another output"),
        (["--array", "real.npy"], "two matrices or none"),
        (["--array", "real.npy", "real.npy"], "takes integers"),
        (["--array", "large.npy", "large.npy"], "too large to draw"),
        (["--array", "wide.npy", "wide.npy"], "-256 to 255"),
        (["--array", "wide.npy", "large.npy"], "cannot multiply"),
    ],
)
def test_bad_requests_leave_no_file(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("real.npy", np.eye(2))
    np.save("large.npy", np.eye(9, dtype=int))
    np.save("wide.npy", [[256]])
    assert report(*arguments, "-o", "page.html") == 1
    assert message in capsys.readouterr().err
    assert {path.suffix for path in tmp_path.iterdir()} == {".npy"}
