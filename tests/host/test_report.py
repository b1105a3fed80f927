import json
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import systolica
from systolica.cli import main
from systolica.demo import digits_graph
from systolica.report.figures import figures
from systolica.report.occupancy import Access, occupancy
from systolica.report.timeline import Timeline
from systolica_hdl.isa import Space
from systolica_hdl.isa.footprint import Region
from systolica_sim.rtl.sampler import record
from tests.support.needs import ROOT, model, need
from tests.support.tools import tool

DENSE = ROOT / "examples" / "dense_layer.s"
HOSTILE = "</script><!--<img src=x onerror=alert(1)>\"'&amp; {{ 7*7 }} ${x} é"


@pytest.fixture(scope="module")
def browser():
    need(path := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise no error, log nothing and fetch nothing."""
    page, problems = browser.new_page(offline=True), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda sent: sent.is_navigation_request() or problems.append(sent))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert not problems


def report(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["report", *map(str, arguments)])
    return stop.value.code


def numbers(page, selector):
    texts = page.locator(selector).all_text_contents()
    return [int(text.replace(",", "").replace("−", "-")) for text in texts if text]


def test_the_page_shows_the_rtl_s_numbers_and_its_controls_work(visit, tmp_path):
    tool("verilator")
    result = systolica.run(model("kws.tflite"), np.load(model("kws.input.npy"))[:1], "edge-64")
    counters, layers = result.measurement.counters, result.layers
    systolica.write_report(result, tmp_path / "page.html")
    page = visit(tmp_path / "page.html")

    assert page.inner_text("#source") == "Measured on the RTL in Verilator"
    kinds = ("active", "weight_stall", "weight_shift", "other")
    spent = [getattr(counters, f"{kind}_cycles") for kind in kinds]
    assert numbers(page, "#cycles .key :nth-child(3)") == spent
    padded = 64 * counters.active_cycles - result.macs
    assert numbers(page, "#macs .key :nth-child(3)") == [result.macs, padded]
    assert sum(numbers(page, "#layers td:nth-child(6)")) == padded
    assert numbers(page, "#layers td:nth-child(8)") == [layer.cycles for layer in layers]
    assert page.locator("circle").count() == sum(layer.macs > 0 for layer in layers)
    assert page.text_content("#limits").endswith("ridge at 8")
    page.select_option("#traffic", "weight_bytes")
    assert "MACs per weight byte" in page.text_content("#roofline")

    def window():
        return [int(word.replace(",", "")) for word in page.inner_text("#window").split()[1::2]]

    assert window() == [0, counters.cycles]
    page.click("#zoom-in")
    assert window() == pytest.approx([counters.cycles / 4, counters.cycles * 3 / 4], abs=1)
    page.hover("#timeline", position={"x": 500, "y": 115})
    assert "matrix_multiply" in page.inner_text("#tip")
    page.mouse.down()
    page.hover("#timeline", position={"x": 400, "y": 115})
    page.mouse.up()
    assert window()[0] > counters.cycles / 4 + 1
    page.click("th:has-text('Cycles')")
    longest = sorted(layers, key=lambda layer: -layer.cycles)
    assert numbers(page, "#layers td:nth-child(8)") == [layer.cycles for layer in longest]
    page.click("tbody tr")
    own = [span for span in Timeline(result).spans if layers[span.layer] is longest[0]]
    assert window() == [min(s.started for s in own), max(s.retired for s in own)]


@pytest.mark.parametrize(("chips", "mesh"), [(1, None), (4, "2x2")])
def test_every_array_of_every_chip_counts(visit, tmp_path, chips, mesh):
    (table := tmp_path / "layers.csv").write_text("Layer,M,N,K\nfc,200,60,64")
    result = systolica.estimate(table, "v5e-mini", slice=mesh)
    systolica.write_report(result, tmp_path / "page.html")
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


def test_names_stay_text(visit, tmp_path):
    result = systolica.estimate(digits_graph(), "v1")
    name = f"{HOSTILE}\u202e\ud800"
    layers = tuple(replace(layer, name=name, operator=name) for layer in result.program.layers)
    result = replace(result, program=replace(result.program, layers=layers))
    systolica.write_report(result, tmp_path / "a.html", title=name, perfetto=tmp_path / "a.json")
    page = visit(tmp_path / "a.html")
    shown = HOSTILE + r"\u{202e}\u{d800}"
    assert set(page.locator("h1, td:nth-child(2), td:nth-child(3)").all_text_contents()) == {shown}
    page.locator("circle").last.dispatch_event("pointermove")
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


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (2, 3, 9), (5, 2, 5)])
def test_the_sampled_sums_are_the_product(m, k, n):
    rng = np.random.default_rng(k)
    a, b = rng.integers(-256, 256, (m, k)), rng.integers(-256, 256, (k, n))
    np.testing.assert_array_equal(record(a, b).product(m, n), a @ b)


def test_the_array_steps_across_a_swap(visit, tmp_path):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 4, 8))
    a = a.T[:5]
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    assert report("--array", tmp_path / "a.npy", tmp_path / "b.npy", "-o", tmp_path / "p.html") == 0
    page = visit(tmp_path / "p.html")
    page.fill("#cycle", "11")
    page.click("#step")

    # The second tile's swap entered in cycle 9, and has crossed three diagonals.
    row, column = np.indices((4, 4))
    swapped = row + column < 3
    in_use = np.where(swapped, b[:, 4:], b[:, :4])
    assert numbers(page, ".weight_in_use") == in_use.ravel().tolist()
    assert numbers(page, ".next_weight:not(.idle)") == b[:, 4:][~swapped].tolist()
    assert numbers(page, ".value") == a[(7 - row - column) % 5, row].ravel().tolist()
    assert numbers(page, ".total")[9] == a[2, :3] @ b[:3, 1]
    assert not numbers(page, "#c td")
    page.click("#step")
    assert numbers(page, "#c td") == (a @ b)[0, :4].tolist()
    page.click("#back")
    assert page.inner_text("#now") == "cycle 12 of 22"
    page.select_option("#pace", "150")
    page.click("#play")
    expect(page.locator("#now")).to_have_text("cycle 22 of 22", timeout=30_000)
    assert numbers(page, "#c td") == (a @ b).ravel().tolist()
    assert page.inner_text("#play") == "Play"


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
