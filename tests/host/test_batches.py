"""A batch shares weight fetches and changes no result."""

import json

import numpy as np
import pytest

import systolica
from systolica import SystolicaError
from systolica.cli import compile as compile_command
from systolica.cli import run as run_command
from systolica.ir import VectorOp
from tests.support import graphs
from tests.support.evaluate import evaluate_layers
from tests.support.needs import model, need_tflite_micro
from tests.support.random_networks import random_network, single_operator
from tests.support.random_operators import KINDS
from tests.support.tools import tool
from tests.support.unusual_networks import UNUSUAL


def public(name):
    return model(f"{name}.tflite"), *(
        np.load(model(f"{name}.{p}.npy")) for p in ("input", "expected")
    )


@pytest.mark.slow
def test_no_layer_of_any_operator_changes():
    networks = [single_operator(kind, seed, size=6) for kind in KINDS for seed in range(2)]
    networks += [random_network(seed, size=6) for seed in range(15)]
    for network in (*networks, *UNUSUAL.values()):
        graph, x = network.graph(), network.examples(3)
        if all(port.tensor.shape for port in graph.inputs + graph.outputs):
            alone = [evaluate_layers(graph, *example) for example in zip(*x, strict=True)]
            for name, value in evaluate_layers(network.graph(batch=3), *x).items():
                expected = np.ravel([layers[name] for layers in alone])
                np.testing.assert_array_equal(value.ravel(), expected, f"{name}\n{network.model}")


@pytest.mark.parametrize("config", ["tiny", "edge-64"])
def test_compiled_networks_equal_the_runtime_with_a_partial_batch(config):
    need_tflite_micro()
    for seed in range(8):
        network = random_network(seed + 100 * len(config), layers=6, size=6)
        x = network.examples(5)
        result = systolica.run(network.graph(), x, config, batch=2 + seed % 3, backend="golden")
        for found, expected in zip(result.outputs.values(), network.expected(x), strict=True):
            np.testing.assert_array_equal(found, expected, str(network.model), strict=True)


@pytest.mark.parametrize(
    "name", ["sine", "kws", "wakeword", "resnet8", "vww", "mnist_lstm", "dtln"]
)
def test_public_models_do_not_change(name):
    path, x, expected = public(name)
    result = systolica.run(path, x[:3], batch=2, backend="golden")
    np.testing.assert_array_equal(result.output, expected[:3], strict=True)


def test_a_compiled_batch_runs_from_its_file_with_taps(tmp_path, capsys):
    path, x, expected = public("anomaly")
    program, y, tap = (tmp_path / name for name in ("p.tpu", "y.npy", "tap.npy"))
    compile_command.command(path, program, batch=5, tap=["4"])
    inputs = [model("anomaly.input.npy")]
    run_command.command(program, inputs, [y], backend="golden", dump=[f"4={tap}"])
    assert "8 examples in batches of 5 (the last one padded)" in capsys.readouterr().out
    np.testing.assert_array_equal(np.load(y), expected, strict=True)
    (alone,) = systolica.run(path, x, taps=[4], backend="golden").taps.values()
    np.testing.assert_array_equal(np.load(tap), alone, strict=True)
    with pytest.raises(SystolicaError, match="built for a batch of 5, not 4"):
        systolica.compile(program, batch=4)


def test_anomaly_keeps_the_array_busy_and_reports_one_example(tmp_path, capsys):
    tool("verilator")
    path, _, expected = public("anomaly")
    y, stats = tmp_path / "y.npy", tmp_path / "stats.json"
    options = {"config": "edge-256", "batch": 64, "backend": "verilator", "stats": stats}
    run_command.command(path, [model("anomaly.input.npy")], [y], **options)
    np.testing.assert_array_equal(np.load(y), expected)
    figures = json.loads(stats.read_text())
    assert (figures["batch"], figures["macs"]) == (64, 264_192)
    assert figures["utilization"] == 64 * 264_192 / (256 * figures["batch_cycles"]) >= 0.8
    assert figures["cycles"] == np.ceil(figures["batch_cycles"] / 64)
    assert f"a batch, so {figures['cycles']:,} cycles an example" in capsys.readouterr().out


@pytest.mark.parametrize(("batch", "message"), [(2, "'x' is a scalar"), (0, "from 1 to 65,536")])
def test_what_cannot_be_a_batch_is_refused(batch, message):
    copy = graphs.program(VectorOp(graphs.tensor((), name="x")))
    with pytest.raises(SystolicaError, match=message):
        systolica.compile(graphs.graph_of(copy), batch=batch)


@pytest.mark.parametrize(("name", "batches"), [("wakeword", (1, 2, 3, 4, 8)), ("vww", (3, 8))])
def test_a_larger_batch_is_no_slower_for_each_example(name, batches):
    """Eight examples of vww overflow the buffer, unless a few at a time take turns in it."""
    path = model(f"{name}.tflite")
    cycles = [systolica.estimate(path, "edge-256", batch=batch).cycles / batch for batch in batches]
    assert cycles == sorted(cycles, reverse=True)
