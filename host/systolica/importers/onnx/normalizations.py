"""Normalizations."""

from ...ir import FLOAT32, Tensor, require
from ...ir.types import resolve_axis
from ...ops import elementwise
from ...ops.norm import LayerNorm, LocalResponseNorm, LpNorm, MeanVarianceNorm
from ...ops.reduce import ReduceMean
from .arithmetic import per_channel
from .layer import ONE_STEP, Layer, Results, operator
from .values import Value


def _terms(layer: Layer, first: int, count: int = 2) -> list[Tensor]:
    """The gain, and the bias if there is one."""
    gain = layer.floats(first, "scale")
    return (
        [gain, layer.floats(first + 1, "bias")] if count > 1 and layer.given(first + 1) else [gain]
    )


def _statistics(layer: Layer, op: LayerNorm, x: Tensor) -> list[Tensor | None]:
    """The mean and one over the standard deviation, if the node names either."""
    if not any(layer.node.output[1:3]):
        return [None, None]
    mean = layer.add(ReduceMean(op.axes), x)
    x = layer.add(elementwise.SUB, x, mean) if op.centres else x
    variance = layer.add(ReduceMean(op.axes), layer.add(elementwise.MUL, x, x))
    variance = layer.add(elementwise.ADD, variance, layer.builder.constant(op.epsilon, FLOAT32))
    return [mean, layer.add(elementwise.RECIPROCAL, layer.add(elementwise.SQRT, variance))]


@operator("LayerNormalization", "From any axis on, with all three outputs.", ONE_STEP)
@operator("RMSNormalization", "From any axis on.", ONE_STEP)
@operator("SimplifiedLayerNormalization", "onnxruntime's RMSNormalization.", ONE_STEP)
def _layer_normalization(layer: Layer) -> Results:
    x, centres = layer.floats(), layer.node.op_type == "LayerNormalization"
    op = LayerNorm(tuple(range(layer.axis(-1), x.rank)), layer.attribute("epsilon", 1e-5), centres)
    return [layer.add(op, x, *_terms(layer, 1)), *_statistics(layer, op, x)[not centres :]]


@operator("com.microsoft.SkipLayerNormalization", "As Add and LayerNormalization.", ONE_STEP)
@operator(
    "com.microsoft.SkipSimplifiedLayerNormalization", "As Add and RMSNormalization.", ONE_STEP
)
def _skip_layer_normalization(layer: Layer) -> Results:
    centres = "Simplified" not in layer.node.op_type
    x = layer.add(elementwise.ADD, layer.floats(), layer.floats(1, "second input"))
    if layer.given(index := 4 if centres else 3):
        x = layer.add(elementwise.ADD, x, layer.floats(index, "bias"))
    op = LayerNorm((x.rank - 1,), layer.attribute("epsilon", 1e-12), centres)
    return [layer.add(op, x, *_terms(layer, 2, index - 2)), *_statistics(layer, op, x), x]


@operator("InstanceNormalization", "Any number of dimensions.", ONE_STEP)
def _instance_normalization(layer: Layer) -> Value:
    x = layer.floats()
    op = LayerNorm(tuple(range(2, x.rank)), layer.attribute("epsilon", 1e-5))
    return layer.add(op, x, *(per_channel(layer, term, x) for term in _terms(layer, 1)))


@operator("GroupNormalization", "With a scale and a bias for each channel or each group.", ONE_STEP)
def _group_normalization(layer: Layer) -> Value:
    x, groups = layer.floats(), layer.attribute("num_groups", 0)
    require(
        x.rank > 1 and groups > 0 and x.shape[1] % groups == 0, "its groups misfit its channels"
    )
    terms, (batch, channels, *pixels) = _terms(layer, 1), x.shape
    require(all(each.shape in ((channels,), (groups,)) for each in terms), "its scale misfits")
    y = layer.add(
        LayerNorm(tuple(range(2, x.rank + 1)), layer.attribute("epsilon", 1e-5)),
        layer.reshape(x, (batch, groups, channels // groups, *pixels)),
        *(layer.reshape(each, (groups, each.size // groups, *[1] * len(pixels))) for each in terms),
    )
    return layer.reshape(y, x.shape)


@operator("MeanVarianceNormalization", "Along any axes.", ONE_STEP)
def _mean_variance_normalization(layer: Layer) -> Value:
    x = layer.floats()
    require(layer.attribute("normalize_variance", 1), "it leaves the variance as it is")
    default = [0, 1, 2, 3] if layer.attribute("across_channels", 0) else [0, 2, 3]
    axes = {
        resolve_axis(axis, x.rank) for axis in layer.attribute("axes", default) or range(x.rank)
    }
    return layer.add(MeanVarianceNorm(tuple(sorted(axes)), layer.attribute("epsilon", 1e-9)), x)


@operator("LpNormalization", "Along any axis, with a `p` of 1 or 2.", ONE_STEP)
def _lp_normalization(layer: Layer) -> Value:
    return layer.add(LpNorm((layer.axis(-1),), layer.attribute("p", 2)), layer.floats())


@operator("LRN", "Any size, and any number of dimensions.", ONE_STEP)
def _local_response_normalization(layer: Layer) -> Value:
    defaults = {"size": 0, "alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    attributes = (layer.attribute(name, default) for name, default in defaults.items())
    return layer.add(LocalResponseNorm(1, *attributes), layer.floats())
