"""Attention split by heads, and embedding tables by rows, in models that come as ONNX."""

from collections import Counter

import numpy as np
import onnx
import pytest

import systolica
from systolica import ChipFault
from systolica.compiler.graph.splits import Split
from tests.support.onnx_networks import Network
from tests.support.trainable_models import small_transformer
from tests.support.transformer import VOCABULARY, transformer

QUICK_LINKS = {"preset": "v5e-mini", "link_bytes_per_cycle": 64, "link_latency_cycles": 4}
IDS = np.random.default_rng(0).integers(0, VOCABULARY, (2, 16))


def saved(model, folder):
    onnx.save(model, path := folder / "model.onnx")
    return path


def exchanges(program):
    return Counter(layer.operator for layer in program.layers if layer.operator.startswith("ALL_"))


def assert_as_on_one_chip(program, path, inputs):
    systolica.verify(program)
    expected = systolica.run(path, inputs, "v5e-mini", backend="golden").outputs
    for name, found in systolica.run(program, inputs, backend="golden").outputs.items():
        assert np.linalg.norm(found - expected[name]) < 0.01 * np.linalg.norm(expected[name])


@pytest.mark.parametrize("fused", [False, True])
def test_a_layer_needs_two_all_reduces(fused, tmp_path):
    path = saved(transformer(fused=fused, width=128), tmp_path)
    program = systolica.compile(path, QUICK_LINKS, slice="2x2", sizes={"tokens": 16})
    assert exchanges(program) == {"ALL_REDUCE": 2 * 2}
    assert all(chip.macs == program.macs // 4 for chip in program.chips)
    assert_as_on_one_chip(program, path, [IDS, (IDS > 5).astype(np.int64)])


@pytest.mark.parametrize(("heads", "batch", "mesh"), [(6, 1, "2x2"), (4, 2, "2x4")])
def test_heads_from_one_product_need_not_divide_and_go_with_a_batch(heads, batch, mesh, tmp_path):
    path = saved(small_transformer(VOCABULARY, 16, 32 * heads, heads), tmp_path)
    program = systolica.compile(path, QUICK_LINKS, slice=mesh, batch=batch)
    assert exchanges(program) == {"ALL_REDUCE": 2}
    assert_as_on_one_chip(program, path, IDS)


@pytest.mark.parametrize("spec", [(("data", "model"), None), ("model", "data")])
def test_a_table_is_split_by_rows_with_the_same_bits(spec, tmp_path):
    net = Network([1, 6], dtype=np.int64)
    table = net.normal(1001, 12)
    path = saved(net.model(net.add("Gather", table, "x")), tmp_path)
    program = systolica.compile(path, "v5e-mini", slice="2x2", partitions={"*": spec})
    assert all(len(chip.image.constants) < table.nbytes / 3 for chip in program.chips)
    ids = np.array([[0, 250, 251, 1000, -1, -1001]])
    np.testing.assert_array_equal(systolica.run(program, ids, backend="golden").output, table[ids])
    with pytest.raises(ChipFault, match="index"):
        systolica.run(program, ids + 1, backend="golden")


def test_a_split_finds_its_axis_under_any_shape():
    heads = Split(items=4, inner=8)
    assert heads.locate((5, 96)) == (1, 8) and heads.locate((5, 3, 4, 8)) == (2, 1)
    assert heads.locate((60, 8)) == (0, 1) and heads.locate((30, 16)) is None
    assert heads.indices((15, 4, 8), range(1, 3))[1].tolist() == [1, 2]
    assert Split(2, 2).indices((8,), range(1, 2))[1].tolist() == [2, 3, 6, 7]
