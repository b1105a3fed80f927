# amaranth: UnusedElaboratable=no

import runpy

import numpy as np
import pytest

from systolica_hdl.errors import SystolicaError
from systolica_hdl.matrix import array as array_module
from systolica_hdl.matrix.array import SystolicArray
from tests.support.bench import Bench
from tests.support.needs import ROOT

CYCLES_PAST_2N = 1


def run(tiles, values, rows, depthwise=0):
    """Each tile serves N rows of values, and swaps in 1 cycle after its load. No cycle is idle."""
    size = values.shape[1]
    array = SystolicArray(size=size)
    assert array.latency_cycles == 2 * size + CYCLES_PAST_2N
    bench = Bench(array)
    loads = range(0, size * len(tiles), size)
    bench.pulse(array.load, *loads)
    bench.pulse(array.swap, *(cycle + 1 for cycle in loads))
    bench.drive(array.weights, np.concatenate(tiles).tolist())
    bench.drive(array.values, values.tolist(), start=1)
    bench.drive(array.rows, rows, start=1)
    bench.drive(array.depthwise, [depthwise])
    sums = bench.watch(array.sums)
    bench.run(len(values) + array.latency_cycles + 2)
    return np.array([list(row) for row in sums[1 + array.latency_cycles :][: len(values)]])


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8])
def test_tiles_back_to_back(size):
    rng = np.random.default_rng(size)
    tiles, values = rng.integers(-256, 256, (2, 8, size, size))
    for k, (weight, value) in enumerate([(-128, -128), (255, 255), (-256, -256), (-256, 255)]):
        tiles[k], values[k] = weight, value
    used = np.ones_like(values)
    used[6:] = rng.integers(0, 2, (2, size, size))
    rows = (used << np.arange(size)).sum(-1).ravel().tolist()
    sums = run(tiles, values.reshape(-1, size), rows)
    np.testing.assert_array_equal(sums, (values * used @ tiles).reshape(-1, size))


@pytest.mark.parametrize("size", [5, 6, 9])
def test_a_size_that_is_no_multiple_of_a_tile(size, monkeypatch):
    """With tiles of 2 in place of 16, these are like 33, 48 and 72, and quick to simulate."""
    monkeypatch.setattr(array_module, "MIN_SUBGRID_SIZE", 2)
    tile, values = np.random.default_rng(size).integers(-256, 256, (2, size, size))
    np.testing.assert_array_equal(run([tile], values, [(1 << size) - 1]), values @ tile)


def test_subgrids_cover_every_size():
    for size in range(1, array_module.MAX_SIZE + 1):
        across = array_module._subgrids_per_side(size)
        assert across is None or (across > 1 and size % across == 0)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *(({"size": size}, "from 1 to 512") for size in (0, -4, 513, 4.0, "4", True, None)),
        ({"size": 4, "bfloat": True}, "did you mean 'bfloat16'"),
        ({"size": 4, "transposer": "no"}, "True or False"),
    ],
)
def test_a_bad_parameter_is_refused_at_once(parameters, message):
    with pytest.raises(SystolicaError, match=message):
        SystolicArray(**parameters)


def test_numpys_scalars_are_parameters_too():
    assert SystolicArray(size=np.int64(3), bfloat16=np.True_).sum_bits == 32


@pytest.mark.parametrize("taps", [1, 3, 4])
def test_depthwise_columns_are_filters(taps):
    rng = np.random.default_rng(taps)
    tile, values = rng.integers(-256, 256, (4, 4)), rng.integers(-256, 256, (20, 4))
    sums = run([tile], values, [(1 << taps) - 1], depthwise=1)
    for c in range(4):
        expected = np.correlate(values[:, c], tile[:taps, c])
        np.testing.assert_array_equal(sums[: len(expected), c], expected)


def test_the_example(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "bare_array.py"), run_name="__main__")
    assert str(example["VALUES"] @ example["WEIGHTS"]) in capsys.readouterr().out
