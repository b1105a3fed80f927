"""Float ONNX models on the golden model, against onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest

import systolica
from systolica import SystolicaError
from systolica_hdl.isa import Branch, decode
from systolica_sim.device import ChipFault
from tests.support.onnx_networks import EXACT, INEXACT, Network, random_network
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.transformer import VOCABULARY, cosines, sentences, transformer

MINI = systolica.PRESETS["v5e-mini"]


def golden(path, inputs, **options):
    return systolica.run(path, inputs, MINI, backend="golden", **options).output


@pytest.mark.parametrize("seed", range(16))
def test_random_networks_are_near_onnxruntime_and_equal_in_batches(seed, saved):
    net, y = random_network(seed, EXACT + INEXACT)
    model, x = net.model(y), net.samples(3)
    (expected,) = run_onnxruntime(model, {"x": x}).values()
    found = golden(saved(model), x)
    np.testing.assert_allclose(found, expected, atol=0.03 * np.abs(expected).max())
    np.testing.assert_array_equal(golden(saved(model), x, batch=2), found)


@pytest.mark.parametrize("fused", [False, True], ids=["spelled out", "fused"])
@pytest.mark.parametrize("tokens, batch", [(16, 1), (5, 3)])
@pytest.mark.slow
def test_a_transformer_takes_its_length_from_the_inputs(fused, tokens, batch, saved):
    model, feeds = transformer(fused=fused), sentences(3, tokens)
    (expected,) = run_onnxruntime(model, feeds).values()
    found = golden(saved(model), feeds, batch=batch)
    assert found.shape == expected.shape
    assert cosines(found, expected).min() >= 0.9995
    np.testing.assert_array_equal(found, golden(saved(model), feeds))


def test_mistakes_in_tokens_and_sizes_are_named(saved):
    path, feeds = saved(transformer(fused=False, layers=0)), sentences(1, 4)
    with pytest.raises(ChipFault, match="such as a token id, is out of range"):
        golden(path, feeds | {"x": feeds["x"] * 0 + VOCABULARY})
    with pytest.raises(SystolicaError, match="does not fit in 32 bits"):
        golden(path, feeds | {"x": feeds["x"] + 2**32})
    with pytest.raises(SystolicaError, match="'tokens' is 3 in one input and 4 in another"):
        golden(path, feeds | {"mask": feeds["mask"][:, :3]})
    with pytest.raises(SystolicaError, match="--size tokens=16"):
        systolica.compile(path, MINI)
    with pytest.raises(SystolicaError, match="symbolic size 'token'"):
        systolica.compile(path, MINI, sizes={"token": 4})
    with pytest.raises(SystolicaError, match="v5e-mini"):
        systolica.run(path, feeds, "edge-64", backend="golden")


def test_a_transformer_from_the_command_line_and_through_its_files(saved, command, tmp_path):
    path, feeds = saved(transformer(fused=False, layers=1)), sentences(2, 12)
    for name, array in feeds.items():
        np.save(name, array)
    run = "-i x.npy -i mask.npy --backend golden --config v5e-mini"
    for line in (
        f"run model.onnx {run} -o direct.npy",
        "compile model.onnx --config v5e-mini --size tokens=12 -o a.tpu",
        "disasm a.tpu -o a.s",
        "asm a.s -o b.tpu",
        f"run b.tpu {run} -o stored.npy",
        "report b.tpu -o page.html",
    ):
        command(*line.split())
    assert (tmp_path / "a.tpu").read_bytes() == (tmp_path / "b.tpu").read_bytes()
    for name in "direct", "stored":
        np.testing.assert_array_equal(np.load(f"{name}.npy"), golden(path, feeds), strict=True)


def test_positions_are_counted_from_a_mask_and_looked_up(saved):
    net = Network([1, 6], dtype=np.int64)
    table = np.float32([[0, 10, 20, 30, 40]])
    y = net.add("GatherElements", table, net.add("CumSum", "x", 1), axis=1)
    found = golden(saved(net.model(y)), np.array([[0, 1, 1, 0, 1, 0]]))
    np.testing.assert_array_equal(found, [[0, 10, 20, 20, 30, 30]])


def test_repeated_work_is_a_loop(saved):
    net = Network([1, 4096, 64])
    path = saved(net.model(net.add("Tanh", net.add("MatMul", "x", net.normal(64, 64)))))
    cramped = replace(MINI, buffer_bytes=32768)
    rolled, flat = (
        systolica.compile(path, cramped, settings={"scalar_unit": on}) for on in (True, False)
    )
    assert any(isinstance(x.instruction, Branch) for x in decode(rolled.image.code, cramped))
    assert len(rolled.image.code) < len(flat.image.code) / 4
    assert [each[1:] for each in rolled.issued()] == [each[1:] for each in flat.issued()]
