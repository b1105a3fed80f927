"""Collectives: their values, the order of their sums, and their time against the bounds."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import Mesh, SystolicaError
from systolica.api import verify
from systolica_hdl.topology import Topology
from tests.support.slices import all_reduce_bound
from tests.support.tools import LINKED, tool

FLOATS = replace(LINKED, bfloat16=True, link_words=4)
MESHES = [
    Mesh(Topology(shape, wrap), ("y", "x"))
    for shape in ((1, 1), (2, 2), (2, 4), (3, 5))
    for wrap in (False, True)
]


def peers(mesh, chip, axes):
    """The chips that `chip` exchanges with, in the order of their shards."""
    along = mesh.axes(axes)
    others = tuple({0, 1} - set(along))
    group = (k for k in range(mesh.size) if mesh.index(k, others) == mesh.index(chip, others))
    return sorted(group, key=lambda k: mesh.index(k, along))


@pytest.mark.parametrize("axes", ["x", "y", ("y", "x"), ("x", "y")], ids=str)
@pytest.mark.parametrize("mesh", MESHES, ids=repr)
def test_each_collective_on_the_golden_model(mesh, axes):
    rng = np.random.default_rng(0)
    for size, dtype in (1, np.float32), (61, np.int32):
        limit = 1 << (31 if dtype == np.int32 else 10)
        x = rng.integers(-limit, limit, (mesh.size, size)).astype(dtype)
        for kind in "all_reduce", "all_gather", "reduce_scatter":
            program = systolica.collective(kind, [size], dtype, FLOATS, slice=mesh, axes=axes)
            verify(program)
            for chip, found in enumerate(systolica.run(program, x, backend="golden").output):
                group = peers(mesh, chip, axes)
                expected = x[group] if kind == "all_gather" else x[group].sum(0, dtype)
                if kind == "reduce_scatter":
                    padded = np.pad(expected, (0, -size % len(group)))
                    expected = padded.reshape(len(group), -1)[group.index(chip)]
                np.testing.assert_array_equal(found, expected, strict=True)


def test_floats_are_summed_in_the_stated_order():
    x = np.random.default_rng(0).normal(size=(4, 4, 50)).astype(np.float32)
    (a0, a1, a2, a3), (b0, b1, b2, b3), (c0, c1, c2, c3), (d0, d1, d2, d3) = x
    line = [
        a0 + ((d0 + c0) + b0),
        (b1 + a1) + (d1 + c1),
        (c2 + (a2 + b2)) + d2,
        d3 + (a3 + b3 + c3),
    ]
    ring = [
        (a0 + (c0 + d0)) + b0,
        (b1 + (d1 + a1)) + c1,
        (c2 + (a2 + b2)) + d2,
        (d3 + (b3 + c3)) + a3,
    ]
    for wrap, expected in (False, line), (True, ring):
        mesh = Mesh(Topology((1, 4), wrap))
        program = systolica.collective("all_reduce", (4, 50), np.float32, FLOATS, slice=mesh)
        for found in systolica.run(program, x, backend="golden").output:
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("wrap", [False, True], ids=["line", "ring"])
def test_a_large_all_reduce_nears_its_bound_on_the_rtl(wrap):
    tool("verilator")
    mesh = Mesh(Topology((1, 4), wrap))
    x = np.random.default_rng(0).integers(-(1 << 31), 1 << 31, (4, 16384), np.int32)
    program = systolica.collective("all_reduce", x.shape[1:], x.dtype, LINKED, slice=mesh)
    result = systolica.run(program, x, backend="verilator")
    np.testing.assert_array_equal(result.output, [x.sum(0, np.int32)] * 4)
    assert all_reduce_bound(x[0].nbytes, 4, wrap, LINKED) / result.cycles >= 0.85
    assert result.link_retries == 0
    assert systolica.estimate(program).cycles == pytest.approx(result.cycles, rel=0.05)


def test_floats_along_both_axes_equal_the_golden_model_on_the_rtl():
    tool("verilator")
    x = np.random.default_rng(0).normal(size=(4, 1001)).astype(np.float32)
    program = systolica.collective("all_reduce", [1001], x.dtype, slice="2x2")
    result = systolica.run(program, x, backend="verilator", check=True)
    np.testing.assert_allclose(result.output, [x.sum(0)] * 4, atol=1e-5)
    assert systolica.estimate(program).cycles == pytest.approx(result.cycles, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "allreduce"}, "did you mean 'all_reduce'"),
        ({"dtype": np.int8}, "int32 or float32"),
        ({"shape": [0]}, "takes some"),
        ({"slice": "3x3"}, "unknown slice"),
        ({"axes": "batch"}, "choose from data, model"),
        ({"axes": ("data", "data")}, "twice"),
    ],
)
def test_mistakes_are_named(options, message):
    sound = {"kind": "all_reduce", "shape": [4], "dtype": np.int32, "slice": "2x2"}
    with pytest.raises(SystolicaError, match=message):
        systolica.collective(**sound | options)
