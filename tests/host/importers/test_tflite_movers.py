"""TFLite's resizes at awkward ratios, and its gathers and scatters at computed indices.

`test_tflite_functions.py` runs each of these operators in each type.
"""

import numpy as np
import pytest

import systolica
from systolica.compiler.kernels.selection import select_kernels
from systolica.ir import Runtime
from tests.support.evaluate import evaluate_outputs
from tests.support.needs import model, need_tflite_micro
from tests.support.tflite_writer import Value, constant
from tests.support.unusual_networks import activation, alone

RNG = np.random.default_rng(0)
ALIGNMENTS = [{"AlignCorners": a, "HalfPixelCenters": h} for a, h in ((0, 0), (0, 1), (1, 0))]


def resize(kind, old, new, type="int8", channels=2, **options):
    x, y = (activation(1, *sizes, channels, type=type, zero=0) for sizes in (old, new))
    limits = np.iinfo(type)
    image = np.random.default_rng(0).integers(limits.min, limits.max, x.shape, type, endpoint=True)
    return alone(f"RESIZE_{kind}", [x, constant(new)], y, [image], **options)


@pytest.mark.parametrize("options", ALIGNMENTS)
@pytest.mark.parametrize("type", ["int8", "int16", "uint8"])
@pytest.mark.parametrize("kind", ["BILINEAR", "NEAREST_NEIGHBOR"])
def test_awkward_ratios(kind, type, options):
    need_tflite_micro()
    for old, new in ((17, 40), (40, 17)), ((33, 7), (129, 50)), ((1, 60), (5, 61)):
        network = resize(kind, old, new, type, **options)
        (found,), (expected,) = (
            evaluate_outputs(network.graph(), *network.inputs),
            network.reference()[0],
        )
        in_floats = (kind, type) == ("BILINEAR", "uint8")
        np.testing.assert_allclose(found.astype(int), expected, rtol=0, atol=int(in_floats))
        assert np.mean(found != expected) < 0.02


@pytest.mark.parametrize("kind", ["BILINEAR", "NEAREST_NEIGHBOR"])
@pytest.mark.parametrize(("old", "new"), [(1, 2), (4, 1), (5, 8), (3, 2)])
def test_a_larger_image_takes_no_more_kernels_at_a_fixed_ratio(kind, old, new):
    def kernels(times):
        network = resize(kind, [old * times] * 2, [new * times] * 2, HalfPixelCenters=1)
        return len(select_kernels(network.graph(), systolica.load_config("edge-256")).kernels)

    assert kernels(160) <= kernels(40) < 40


def test_space_to_batch_pads_with_the_zero_point_and_names_litert():
    image = RNG.integers(-128, 128, (2, 5, 4, 3), np.int8)
    operands = [activation(*image.shape), constant([2, 3]), constant([[1, 2], [2, 0]])]
    network = alone("SPACE_TO_BATCH_ND", operands, activation(12, 4, 2, 3), [image])
    assert network.graph().runtime == Runtime.LITERT
    (found,) = evaluate_outputs(network.graph(), image)
    np.testing.assert_array_equal(found, network.reference()[0][0], strict=True)


def indices(*shape):
    return Value(shape, "int32")


TABLE = activation(3, 5, 4, zero=0)
ROWS = constant(RNG.integers(-128, 128, (6, 4)), "int8", scale=RNG.uniform(0.1, 1, 6))
COMPUTED = {
    "batches": ("GATHER", [TABLE, indices(3, 2)], activation(3, 5, 2), {"Axis": 2, "BatchDims": 1}),
    "rows": ("GATHER_ND", [TABLE, indices(7, 2)], activation(7, 4), {}),
    "hybrid": ("EMBEDDING_LOOKUP", [indices(5), ROWS], Value((5, 4), "float32"), {}),
    "sums": ("SCATTER_ND", [indices(3, 1), TABLE, constant([4, 5, 4])], activation(4, 5, 4), {}),
    "window": (
        "DYNAMIC_UPDATE_SLICE",
        [TABLE, activation(2, 2, 4), indices(3)],
        activation(3, 5, 4),
        {},
    ),
}


@pytest.mark.parametrize("case", COMPUTED)
def test_computed_indices(case):
    need_tflite_micro()
    kind, operands, y, options = COMPUTED[case]
    network = alone(kind, operands, y, [], **options)
    rng = np.random.default_rng(1)
    x = [
        rng.integers(
            *((0, 3) if each.type == "int32" else (-128, 128)), (4, *each.shape), each.type
        )
        for each in network.model.inputs
    ]
    config = systolica.load_config("edge-64", scalar_unit=True)
    config = "v5e-mini" if y.type == "float32" else config
    found = systolica.run(network.graph(), x, config, batch=2, backend="golden").output
    (expected,) = network.expected(x)
    np.testing.assert_array_equal(found.reshape(expected.shape), expected, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["edge-64", "edge-256"])
def test_a_detector_spends_few_of_its_cycles_in_resizes(preset):
    timed = systolica.estimate(model("more/detection.tflite"), preset)
    resizes = [row.cycles for row in timed.layers if row.operator.startswith("RESIZE")]
    assert len(resizes) == 2
    assert sum(resizes) < 0.05 * timed.cycles
