"""Control flow. The chip's program does not depend on its inputs, so all of it ends at import."""

import onnx

from ...ir import Tensor, Unsupported, require
from ...ir.types import resolve_axis
from ...ops.movement import concat, cut
from .layer import EXACT, Layer, Results, operator
from .values import Constant, Value


def _subgraph(layer: Layer, name: str) -> onnx.GraphProto:
    for attribute in layer.node.attribute:
        if attribute.name == name and attribute.HasField("g"):
            return attribute.g
    raise Unsupported(f"its {name} is missing")


@operator(
    "If",
    "The condition follows from shapes, constants and inputs that `--constant` holds. Only the"
    " branch that it picks is imported.",
    EXACT,
)
def _if(layer: Layer) -> Results:
    if not isinstance(condition := layer.value(0, "condition"), Constant):
        raise Unsupported(
            "its condition depends on an input's value; hold that with --constant NAME=VALUE"
        )
    require(condition.data.size == 1, "its condition is not one boolean")
    return layer.run(
        _subgraph(layer, "then_branch" if condition.data.item() else "else_branch"), ()
    )


def _element(layer: Layer, x: Tensor, axis: int, index: int) -> Tensor:
    part = cut(layer.builder, x, {axis: range(index, index + 1)})
    return layer.reshape(part, x.shape[:axis] + x.shape[axis + 1 :])


def _stacked(layer: Layer, values: list[Value], axis: int) -> Tensor:
    parts = [x.tensor if isinstance(x, Constant) else x for x in values]
    axis = resolve_axis(axis, parts[0].rank + 1)
    parts = [layer.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return concat(layer.builder, parts, axis)


def _axes_and_directions(layer: Layer, side: str, count: int) -> list[tuple[int, int]]:
    axes, backward = (
        layer.attribute(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions")
    )
    require(len(axes) == len(backward) == count, f"its axes or directions misfit its {side}s")
    return list(zip(axes, backward, strict=True))


@operator("Scan", "From operator set 9 on, along any axes in either direction. It is unrolled.")
def _scan(layer: Layer) -> Results:
    require(layer.opset >= 9, "it has a batch axis, as before operator set 9")
    body, scanned = _subgraph(layer, "body"), layer.attribute("num_scan_inputs", 0)
    require(0 < scanned <= len(layer.inputs), "its num_scan_inputs misfits its inputs")
    carried = len(layer.inputs) - scanned
    require(len(body.output) >= carried, "its body does not return its state")
    sequences = []
    for index, (axis, backward) in enumerate(_axes_and_directions(layer, "input", scanned)):
        x = layer.input(carried + index)
        axis = resolve_axis(axis, x.rank)
        sequences.append((x, axis, range(x.shape[axis])[:: -1 if backward else 1]))
    lengths = {len(order) for *_, order in sequences}
    require(len(lengths) == 1 and 0 not in lengths, "its sequences are empty, or differ in length")

    state, steps = [layer.value(index) for index in range(carried)], []
    for step in range(lengths.pop()):
        elements = [_element(layer, x, axis, order[step]) for x, axis, order in sequences]
        results = layer.run(body, [*state, *elements])
        state = results[:carried]
        steps.append(results[carried:])
    outputs = enumerate(_axes_and_directions(layer, "output", len(body.output) - carried))
    return state + [
        _stacked(layer, [each[index] for each in steps[:: -1 if backward else 1]], axis)
        for index, (axis, backward) in outputs
    ]
