"""The claims of docs/paper.md that are quick to check."""

import numpy as np
import pytest

import systolica
from benchmarks.paper import energy, published, studies
from benchmarks.paper.standins import dense, stand_in, weight_bytes
from systolica_hdl.isa import ReadWeights, decode
from systolica_sim import toolchain
from tests.support.needs import need


@pytest.mark.slow
def test_a_batch_sweep_finds_the_ridge():
    sweep = {batch: studies.tile_cycles(batch) for batch in (128, 1280, 1408, 2048)}
    assert studies.ridge(sweep) == pytest.approx(published.RIDGE, rel=0.02)
    for batch, cycles in sweep.items():
        assert cycles == pytest.approx(max(batch, published.RIDGE), rel=0.02)


@pytest.mark.parametrize("name", ["MLP0", "MLP1"])
def test_the_mlps_are_near_the_papers_tops(name):
    paper = published.WORKLOADS[name]
    graph = stand_in(paper)
    assert weight_bytes(graph) == pytest.approx(paper.weights, rel=0.01)
    result = systolica.estimate(graph, "v1")
    assert result.tops == pytest.approx(paper.tops, rel=0.2)
    # No weight gets round the weight memory's roof by way of the host link.
    code = [each.instruction for each in decode(result.program.image.code, studies.V1)]
    assert not any(op.from_buffer for op in code if isinstance(op, ReadWeights))


def test_a_600_wide_layer_is_slower_on_a_larger_array():
    assert studies.layer_600(512).cycles > studies.layer_600(256).cycles


def test_the_unscaled_variant_is_v1():
    ours, v1 = (systolica.estimate(dense(9, 300, 2), c) for c in (studies.variant(), studies.V1))
    assert ours.measurement == v1.measurement


def test_the_queue_has_its_known_limits():
    """One request at a time under light load never waits. With no service time, the first of two
    waits an exponential gap, so 1% of all wait longer than ln 50."""
    assert studies.latency_p99(1, 1e-3, rate=1) == pytest.approx(1e-3)
    assert studies.latency_p99(2, 0, rate=1, batches=50_000) == pytest.approx(np.log(50), rel=0.03)
    assert studies.latency_p99(1, 1, rate=2, batches=1000) == pytest.approx(500, rel=0.1)


def test_switching_follows_the_load():
    need(toolchain.find("verilator"), "Verilator")
    full, tenth = energy.at_loads(batch=32, width=40, layers=1)
    np.testing.assert_array_equal(full.output, tenth.output)
    busy, slow = (studies.breakdown(run)[0] for run in (full, tenth))
    assert busy > 50 and slow == pytest.approx(busy / 10, rel=0.02)
    assert 0.09 < tenth.switching.per_cycle / full.switching.per_cycle <= 0.15
    assert next(iter(full.switching.blocks)) == "matrix"
