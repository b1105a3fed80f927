"""Symbolic sizes. One with no name in the file is called `INPUT:AXIS`."""

import shlex
from collections.abc import Mapping, Sequence

import onnx

from systolica_hdl.errors import SystolicaError, unknown

from ...ir import Problem, Shape
from .reader import model_inputs

Shapes = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]
"""Of a model's inputs, in order or by name."""

_TRIAL_SIZE = 16
"""It stands in for a missing size, so that the model's other problems can be found too."""


def symbolic_shape(tensor: onnx.ValueInfoProto) -> list[int | str]:
    return [
        axis.dim_value if axis.dim_value > 0 else str(axis.dim_param) or f"{tensor.name}:{number}"
        for number, axis in enumerate(tensor.type.tensor_type.shape.dim)
    ]


def sizes_from_shapes(model: onnx.ModelProto, shapes: Shapes) -> dict[str, int]:
    """The sizes that arrays of these shapes imply. A leading axis counts examples."""
    inputs = {x.name: symbolic_shape(x) for x in model_inputs(model)}
    named = dict(zip(inputs, shapes, strict=False)) if isinstance(shapes, Sequence) else shapes
    sizes: dict[str, int] = {}
    for name in inputs.keys() & named.keys():
        for axis, size in zip(inputs[name][:0:-1], named[name][::-1], strict=False):
            if isinstance(axis, str) and sizes.setdefault(axis, size) != size:
                low, high = sorted((sizes[axis], size))
                raise SystolicaError(f"{axis!r} is {low} in one input and {high} in another")
    return sizes


def input_shapes(
    model: onnx.ModelProto, sizes: Mapping[str, int]
) -> tuple[dict[str, Shape], list[Problem]]:
    """Each input's shape for one example, and the problem if sizes are missing.

    The size of a leading axis is by default 1, wherever else it occurs.
    """
    symbols = [k for x in model.graph.input for k in symbolic_shape(x) if isinstance(k, str)]
    for name in sizes.keys() - symbols:
        raise unknown("symbolic size", name, dict.fromkeys(symbols))
    inputs = {x.name: symbolic_shape(x) for x in model_inputs(model)}
    known = {axes[0]: 1 for axes in inputs.values() if axes} | dict(sizes)
    missing = {
        axis: name
        for name, axes in inputs.items()
        for axis in axes
        if isinstance(axis, str) and axis not in known
    }
    options = (word for axis in missing for word in ("--size", f"{axis}={_TRIAL_SIZE}"))
    remedy = f"Give {'them' if len(missing) > 1 else 'it'}, as in {shlex.join(options)}"
    problems = [
        Problem("", "", f"the size {axis!r} of the input {name!r} is symbolic", remedy)
        for axis, name in missing.items()
    ]
    shapes = {
        name: tuple(known.get(k, _TRIAL_SIZE) if isinstance(k, str) else k for k in axes)
        for name, axes in inputs.items()
    }
    return shapes, problems
