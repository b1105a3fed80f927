"""Products and models on slices equal one chip's results, however they are split."""

import json
from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import Mesh, SystolicaError
from systolica import PartitionSpec as P
from systolica.api import verify
from tests.support import needs
from tests.support.accuracy import random_graphs
from tests.support.chips import matrices
from tests.support.programs import random_values
from tests.support.tools import LINKED, tool
from tests.support.transformer import cosines, sentences, transformer

BOTH = ("data", "model")
PRODUCTS = {
    "chosen": None,
    "rows": {"a": P(BOTH)},
    "columns, gathered": {"b": P(None, BOTH), "c": P()},
    "rows and columns": {"a": P("data"), "b": P(None, "model")},
    "rows and depth": {"a": P("data", "model"), "b": P("model")},
    "depth and columns": {"a": P(None, "model"), "b": P("data", "model"), "c": P(None, BOTH)},
}
LAYERS = {
    "outputs": {"*": P(None, BOTH)},
    "inputs": {"*": P(BOTH[::-1])},
    "both": {"*": P("data", "model")},
}


def public(name):
    x, expected = (np.load(needs.model(f"{name}.{end}.npy")) for end in ("input", "expected"))
    return needs.model(f"{name}.tflite"), x, expected


@pytest.mark.parametrize("slice", ["2x2", "2x4"])
@pytest.mark.parametrize("partitions", PRODUCTS.values(), ids=PRODUCTS)
def test_products_whose_sizes_do_not_divide(slice, partitions):
    tool("verilator")
    a, b = matrices(19, 37, 29)
    result = systolica.matmul(a, b, LINKED, slice=slice, partitions=partitions, backend="verilator")
    np.testing.assert_array_equal(result.output, a.astype(np.int32) @ b, strict=True)
    assert result.macs == 19 * 37 * 29
    verify(result.program)
    # The model lets a load keep the buffer's write port, which in so short a run can count.
    estimate = systolica.estimate(result.program).cycles
    assert estimate == pytest.approx(result.cycles, rel=0.05, abs=64)


@pytest.mark.parametrize("partitions", LAYERS.values(), ids=LAYERS)
@pytest.mark.slow
def test_random_networks_equal_one_chip(partitions):
    rng, compared = np.random.default_rng(0), 0
    for graph in random_graphs(48):  # most have no layer with weights to split
        x = [random_values(rng, port.tensor.shape, port.tensor.dtype) for port in graph.inputs]
        try:
            program = systolica.compile(graph, LINKED, slice="2x2", partitions=partitions)
        except SystolicaError as error:
            assert "layer with weights" in str(error)
            continue
        verify(program)
        found, expected = (systolica.run(m, x, LINKED, backend="golden") for m in (program, graph))
        np.testing.assert_equal(found.outputs, expected.outputs)
        if (compared := compared + 1) == 8:
            break
    assert compared == 8


@pytest.mark.parametrize(
    ("name", "slice", "examples", "partitions"),
    [
        ("anomaly", "2x4", 3, None),
        ("kws", "2x2", 1, None),
        ("kws", "2x4", 2, {"input_1": P("data"), "*": P(None, "model")}),
        ("mnist_lstm", "2x2", 5, None),
    ],
)
def test_public_models_on_the_rtl(name, slice, examples, partitions):
    tool("verilator")
    path, x, expected = public(name)
    result = systolica.run(
        path, x[:examples], LINKED, slice=slice, partitions=partitions, backend="verilator"
    )
    np.testing.assert_array_equal(result.output, expected[:examples], strict=True)
    assert systolica.estimate(result.program).cycles == pytest.approx(result.cycles, rel=0.05)
    assert result.cycles < systolica.estimate(path, LINKED).cycles


def test_a_model_too_large_for_one_chip_runs_on_four():
    tool("verilator")
    path, x, expected = public("anomaly")
    small = replace(LINKED, memory_bytes=128 * 1024)
    with pytest.raises(SystolicaError, match="more chips with --slice"):
        systolica.compile(path, small)
    result = systolica.run(path, x[:4], small, slice="v5litepod-4", backend="verilator")
    np.testing.assert_array_equal(result.output, expected[:4])


def test_a_large_product_scales():
    a, b = matrices(512, 512, 512)
    program = systolica.matmul(a, b, "v5e-mini", slice="2x2", backend="golden").program
    assert systolica.estimate(program).utilization > 3.4 / 4


def test_a_split_hidden_layer_needs_one_exchange(saved):
    path, feeds = saved(transformer(fused=True, layers=1)), sentences(2, 8)
    alone = systolica.run(path, feeds, "v5e-mini", backend="golden")
    *_, up, down = (layer.name for layer in alone.layers if layer.operator == "MatMul")
    mesh = Mesh("2x2", ("batch", "mlp"))
    partitions = {"x": P("batch"), up: P(None, "mlp"), down: P("mlp", None)}
    result = systolica.run(
        path, feeds, "v5e-mini", slice=mesh, partitions=partitions, backend="golden", taps=[up]
    )
    assert [x.operator for x in result.layers if x.operator.startswith("ALL_")] == ["ALL_REDUCE"]
    assert cosines(result.output, alone.output).min() > 0.99999
    assert result.taps[up].shape == (2, 8, 64)


def test_state_is_carried_on_a_slice():
    path, x, _ = public("dtln")
    options = {"carry_state": True, "backend": "golden"}
    alone = systolica.run(path, x[:3], **options)
    shared = systolica.run(path, x[:3], slice="2x2", partitions=LAYERS["outputs"], **options)
    np.testing.assert_array_equal(shared.output, alone.output)


def test_the_command_line(command, tmp_path):
    a, b = matrices(9, 8, 7)
    np.save("a.npy", a)
    np.save("b.npy", b)
    shards = "--shard", "a=data,Model", "--shard", "b=model,none"
    common = "--backend", "golden", "--slice", "2x2", "-o", "c.npy"
    printed = command("matmul", "a.npy", "b.npy", "--wrap", *shards, *common)
    assert "examples are split 2 ways and the weights of 1 layer are split up to 2 ways" in printed
    np.testing.assert_array_equal(np.load("c.npy"), a.astype(int) @ b)
    path, x, expected = public("sine")
    np.save("x.npy", x[:7])
    assert "7 examples in batches of 4" in command("run", path, "-i", "x.npy", *common)
    np.testing.assert_array_equal(np.load("c.npy"), expected[:7])
    command("estimate", path, "--slice", "v5litepod-8", "--batch", 8, "--stats", "s.json")
    assert json.loads((tmp_path / "s.json").read_text())["chips"] == 8
    assert "< 0/0 " in command("presets", "--slice", "4x4", "--wrap")
    assert "need --slice" in command("matmul", "a.npy", "b.npy", "--wrap", status=1)


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ({"d": P("data")}, "unknown input, output or layer"),
        ({"a": P("rows")}, "unknown mesh axis"),
        ({"a": P("data", "data")}, "by different ones"),
        ({"a": P(None, None, "data")}, "only 2 axes"),
        ({"a": P("data"), "b": P("data")}, "'data' splits the examples"),
        ({"a": P("data"), "c": P()}, "split their first axis alike"),
        ({"a": P(BOTH)}, "3 examples cannot be split 4 ways"),
        ({"c": P(None, BOTH)}, "last axis is shorter"),
    ],
)
def test_bad_partitions_are_named(partitions, message):
    with pytest.raises(SystolicaError, match=message):
        systolica.matmul(*matrices(3, 8, 2), slice="2x2", partitions=partitions, backend="golden")


def test_one_chip_s_program_has_assembly():
    program = systolica.collective("all_gather", [4], np.int32, slice="2x2")
    chip = program.chips[1]
    assert systolica.assemble(systolica.disassemble(chip)).image == chip.image
