import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

import systolica
from systolica import SystolicaError
from systolica.cli import main
from systolica.sweeps import cluster, points, sweep

TABLE = "Layer,M,N,K\nfc,9,40,50\n"
# Each estimate waits at a gate, so that a worker can be killed with a point in its hands.
WORKER = """
import asyncio, os, pathlib, sys, time
from distributed import Worker
from systolica.sweeps import points

def gated(*arguments, estimate=points.estimate, **options):
    pathlib.Path(f"busy-{os.getpid()}").touch()
    while not pathlib.Path("open").exists():
        time.sleep(0.02)
    return estimate(*arguments, **options)

async def main():
    async with Worker(sys.argv[1], nthreads=1, host="127.0.0.1", dashboard=False) as worker:
        await worker.finished()

points.estimate = gated
asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def workload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(TABLE)


@pytest.fixture
def evaluated(monkeypatch):
    """The points that were computed, here and with no cluster."""
    seen = []

    def evaluate_all(pending, *_):
        for point in pending:
            seen.append(point.values)
            code = points.code_digest()
            yield point, points.evaluate(point.workload, point.config, point.batch, code)

    monkeypatch.setattr(cluster, "evaluate_all", evaluate_all)
    monkeypatch.setattr("systolica.sweeps.results.write_plot", lambda *_: None)
    return seen


def saved():
    with Path("out/sweep.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_local_processes_record_failures_and_keep_names_as_text(capsys):
    name = "=$x_{$, é.csv"
    Path(name).write_text(TABLE)
    Path("bad.csv").write_text(TABLE + "b,1,x,3")
    with pytest.raises(SystemExit, match="1"):
        main(["sweep", name, "bad.csv", "--vary=array_size=4,12,16", "-o", "out", "--workers=1"])
    assert "4 of 6 points failed" in capsys.readouterr().err
    rows = saved()
    assert rows[0]["workload"] == f"'{name}"
    assert int(rows[2]["cycles"]) == systolica.estimate(name, settings={"array_size": 16}).cycles
    assert "power of two" in rows[1]["error"] and "bad.csv: line 3" in rows[3]["error"]
    with Image.open("out/tops_by_array_size.png") as plot:
        assert plot.width > 2 * plot.height


@pytest.mark.slow
def test_a_cluster_survives_the_death_of_a_worker(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    from distributed import LocalCluster

    (elsewhere := tmp_path / "elsewhere").mkdir()  # where "a.csv" names no file
    batches = range(1, 9)
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=0, host="127.0.0.1", **quiet) as head, ThreadPoolExecutor() as pool:
        command = [sys.executable, "-c", WORKER, head.scheduler_address]
        workers = [subprocess.Popen(command, cwd=elsewhere) for _ in range(2)]
        try:
            head.wait_for_workers(2, timeout=120)
            rows = pool.submit(
                sweep, ["a.csv"], {"batch": batches}, "out", scheduler=head.scheduler_address
            )
            deadline = time.monotonic() + 120
            while not (busy := list(elsewhere.glob("busy-*"))):
                assert time.monotonic() < deadline and not rows.done(), rows.result(0)
                time.sleep(0.02)
            os.kill(int(busy[0].name.removeprefix("busy-")), signal.SIGKILL)
            (elsewhere / "open").touch()
            found = [row["batch_cycles"] for row in rows.result(120)]
            assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert found == [systolica.estimate("a.csv", batch=b).batch_cycles for b in batches]


def test_an_interrupted_sweep_resumes(evaluated):
    def interrupt(_, done):
        if done == 0.5:
            raise KeyboardInterrupt

    vary = {"batch": [1, 2, 3, 4]}
    with pytest.raises(KeyboardInterrupt):
        sweep(["a.csv"], vary, "out", on_progress=interrupt)
    assert not Path("out/sweep.csv").exists()
    with Path("out/points.jsonl").open("a") as journal:
        journal.write('\n{"cut sho')
    rows = sweep(["a.csv"], vary, "out")
    assert sweep(["a.csv"], vary, "out") == rows
    assert evaluated == [{"batch": b} for b in vary["batch"]]
    assert rows == sweep(["a.csv"], vary, "fresh")


def test_stale_points_are_not_reused(evaluated, monkeypatch):
    def cycles():
        return sweep(["a.csv"], {}, "out", "chip.toml")[0]["cycles"]

    Path("chip.toml").write_text("array_size = 8")
    first = cycles()
    Path("chip.toml").write_text("array_size = 4")
    second = cycles()
    Path("a.csv").write_text(TABLE.replace("50", "99"))
    assert first < second < cycles()
    monkeypatch.setattr(points, "code_digest", lambda: "edited")
    cycles()
    assert len(evaluated) == 4


def test_a_worker_with_other_code_gives_no_figures():
    workload = points.Workload("a", ".csv", TABLE.encode())
    assert "another version" in points.evaluate(workload, systolica.Config(), 1, "old")["error"]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"arraysize": [4]}, "did you mean 'array_size'"),
        ({"array_size": [4, "big"]}, "must vary over numbers"),
        ({"array_size": [3, 5]}, "no point is valid"),
    ],
)
def test_a_mistaken_grid_is_refused_at_once(vary, message):
    with pytest.raises(SystolicaError, match=message):
        sweep(["a.csv"], vary, "out")
    assert not Path("out").exists()
