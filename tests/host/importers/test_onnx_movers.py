"""ONNX's resizes, gathers, scatters and TopK, against onnxruntime."""

import itertools

import numpy as np
import pytest

import systolica
from systolica import SystolicaError
from systolica.compiler.kernels.picks import strided_copies
from systolica.importers import import_model
from systolica_hdl.isa import Fault
from tests.support.evaluate import evaluate_outputs, primitives
from tests.support.onnx_networks import Network
from tests.support.onnx_runtime import run_onnxruntime

FLOAT, INT64 = 1, 7
NOTHING = np.float32([])
COORDINATES = (
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
)


def assert_floats_agree(net, outputs, saved, *, on_chip=True, x=None):
    model, x = net.model(*outputs), net.samples() if x is None else x
    if on_chip:
        found = systolica.run(saved(model), x, "v5e-mini", backend="golden").outputs.values()
    else:
        found = evaluate_outputs(import_model(saved(model)), x)
    for a, b in zip(found, run_onnxruntime(model, {"x": x}).values(), strict=True):
        np.testing.assert_allclose(a.reshape(b.shape), b, atol=2e-5, err_msg=str(net.nodes))


def assert_quantized_agree(net, y, saved, config="edge-256"):
    """With its float as a second output, onnxruntime computes the operator as the standard says."""
    rounded, x = net.rounded(y, 0.0291, 3), net.samples()
    expected = run_onnxruntime(net.model(rounded, y), {"x": x})[rounded]
    found = systolica.run(saved(net.model(rounded)), x, config, backend="golden").output
    assert np.abs(found.reshape(expected.shape) - expected).max() < 0.03
    assert np.mean(found.ravel() != expected.ravel()) < 0.01


def random_resize(net, x, mode, coordinates):
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": [2, 3]}
    if mode == "nearest":
        options["nearest_mode"] = net.pick(
            "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
        )
    elif coordinates != "tf_crop_and_resize":
        options["antialias"] = net.pick(0, 1)
    if mode == "cubic":
        options |= {"cubic_coeff_a": net.pick(-0.75, -0.5), "exclude_outside": net.pick(0, 1)}
    region = net.rng.uniform([-0.2, 0, 0.6, 0.7], [0.3, 0.3, 1, 1.2]).astype(np.float32)
    scales = np.float32([net.pick(0.3, 0.5, 1.5, 2, 2.3, 3) for _ in range(2)])
    if net.pick(0, 1):
        return net.add("Resize", x, region, scales, extrapolation_value=0.7, **options)
    policy = net.pick("stretch", "stretch", "not_larger", "not_smaller")
    sizes = [net.pick(3, 5, 14, 23), net.pick(4, 18, 31)]
    return net.add("Resize", x, region, "", sizes, keep_aspect_ratio_policy=policy, **options)


@pytest.mark.parametrize("coordinates", COORDINATES.split())
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, coordinates, saved):
    for seed in range(3):
        net = Network([1, 3, 7, 9], [seed, *(mode + coordinates).encode()], opset=19)
        if seed:
            y = random_resize(net, "x", mode, coordinates)
            assert_floats_agree(net, [y], saved, on_chip=seed == 1)
        else:
            y = random_resize(net, net.rounded("x", 0.0317, -11), mode, coordinates)
            assert_quantized_agree(net, y, saved)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_old_operator_sets_and_other_ranks(mode, saved):
    scales = [1.0, 1.0, 2.0, 2.5]
    forms = [
        (7, [1, 2, 5, 4], "Upsample", [], {"scales": scales}),
        (9, [1, 2, 5, 4], "Upsample", [np.float32(scales)], {}),
        (10, [1, 2, 5, 4], "Resize", [np.float32([1, 1, 0.7, 2.5])], {}),
        (11, [1, 2, 5, 4], "Resize", [NOTHING, NOTHING, [1, 2, 9, 3]], {}),
        (13, [1, 5, 4, 2], "Resize", ["", np.float32([1, 2, 1.5, 1])], {}),
        (13, [1, 2, 9], "Resize", ["", np.float32([1, 1, 4])], {}),
        (13, [1, 2, 3, 4, 3], "Resize", ["", np.float32([1, 1, 2, 2, 2])], {}),
    ]
    for opset, shape, kind, operands, options in forms:
        net = Network(shape, opset=opset)
        y = net.add(kind, "x", *operands, mode=mode, **options)
        assert_floats_agree(net, [y], saved, on_chip=False)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_between_convolutions_transposes_nothing(mode, saved):
    net = Network([1, 3, 6, 5])
    y = net.add("Resize", net.conv("x", 4), "", np.float32([1, 1, 2, 3]), mode=mode)
    graph = primitives(import_model(saved(net.model(net.conv(y, 2)))))
    assert [node.op.name for node in graph.nodes].count("Transpose") == 2  # at the model's ends


def test_strided_copies_move_each_row_once():
    rng = np.random.default_rng(0)
    patterns = [np.arange(n) * a // b for n, a, b in rng.integers(1, 200, (30, 3))]
    for indices in [*patterns, *(each[::-1] for each in patterns), rng.integers(9, size=300)]:
        moves = [
            [rows.first + np.dot(at, rows.strides) for rows in (target, source)]
            for source, target in strided_copies(indices.tolist())
            for at in itertools.product(*map(range, source.counts))
        ]
        assert sorted(moves) == [list(pair) for pair in enumerate(indices)]


def indices(net, shape, sizes, *, computed):
    """Random ones, some of them negative. Computed ones pass through the chip."""
    values = net.rng.integers(np.negative(sizes), sizes, shape)
    if not computed:
        return values
    _, place = net.add("TopK", net.add("Reshape", "x", [1, -1]), [1], outputs=2)
    return net.add("Add", net.add("Sub", place, place), values)


def updates(net, x, *shape):
    """The first elements of the negated input."""
    first = net.add("Slice", net.add("Reshape", net.add("Neg", x), [-1]), [0], [np.prod(shape)])
    return net.rounded(net.add("Reshape", first, shape), 0.0317, -11)


def scatter_elements(reduction):
    def make(net, x, **how):
        picks = indices(net, (2, 5, 4), 4, **how)
        options = {"axis": 1, "reduction": reduction}
        return net.add("ScatterElements", x, picks, updates(net, x, 2, 5, 4), **options)

    return make


def scatter_nd(reduction):
    def make(net, x, **how):
        picks = indices(net, (2, 3, 2), (3, 4), **how)
        return net.add("ScatterND", x, picks, updates(net, x, 2, 3, 5), reduction=reduction)

    return make


def embedding(net, x, **how):
    table = net.add("DequantizeLinear", net.rng.integers(-128, 128, (9, 6), np.int8), 0.013)
    rows = net.add("Gather", table, indices(net, (2, 5), 9, **how))
    return net.add("Concat", rows, net.add("Reshape", x, [2, 5, 6]), axis=0)


INDEXED = {
    "GatherElements": lambda net, x, **how: net.add(
        "GatherElements", x, indices(net, (2, 7, 5), 4, **how), axis=1
    ),
    "GatherND": lambda net, x, **how: net.add("GatherND", x, indices(net, (6, 2), (3, 4), **how)),
    "GatherND in batches": lambda net, x, **how: net.add(
        "GatherND", x, indices(net, (3, 2, 2), (4, 5), **how), batch_dims=1
    ),
    "embedding": embedding,
    **{f"ScatterElements {r}": scatter_elements(r) for r in ("none", "add", "mul", "min")},
    **{f"ScatterND {r}": scatter_nd(r) for r in ("none", "add", "max")},
}


@pytest.mark.parametrize("computed", [False, True], ids=["constant", "computed"])
@pytest.mark.parametrize("case", INDEXED)
def test_gathers_and_scatters(case, computed, saved):
    net = Network([3, 4, 5])
    assert_floats_agree(net, [INDEXED[case](net, "x", computed=computed)], saved)
    if not case.endswith("mul"):
        net = Network([3, 4, 5])
        x = net.rounded("x", 0.0317, -11)
        y = INDEXED[case](net, x, computed=computed)
        for node in net.nodes[1:]:  # so that nothing reads the floats
            node.input[:] = [x if name == "x" else name for name in node.input]
        config = systolica.load_config("edge-256", scalar_unit=computed)
        assert_quantized_agree(net, y, saved, config)


def test_a_computed_index_cannot_spill_into_the_next_axis(saved):
    net = Network([1, 2], dtype=np.int64)
    path = saved(net.model(net.add("GatherND", net.normal(3, 4), "x")))
    for outside in [0, 4], [1, -5], [3, 0], [2**30, 0]:
        with pytest.raises(SystolicaError) as stopped:
            systolica.run(path, np.int64([outside]), "v5e-mini", backend="golden")
        assert stopped.value.fault == Fault.INDEX


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_orders_ties_zeros_and_infinities(largest, saved):
    net = Network([1, 12])
    x = np.float32([[0, -np.inf, 3, -0.0, np.inf, -1e-30, 3, -np.inf, 1e30, 0, -2, np.inf]])
    values, places = net.add("TopK", "x", [12], largest=largest, outputs=2)
    assert_floats_agree(net, [values, net.add("Cast", places, to=FLOAT)], saved, x=x)


def test_quantized_top_k_needs_neither_floats_nor_the_scalar_unit(saved):
    net = Network([2, 50, 3])
    values, _ = net.add("TopK", net.rounded("x", 0.0317, -11), [4], axis=1, outputs=2)
    assert_quantized_agree(net, values, saved)
