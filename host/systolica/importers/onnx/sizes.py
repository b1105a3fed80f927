"""Symbolic sizes. One with no name in the file is called `INPUT:AXIS`."""

from collections.abc import Mapping, Sequence

import onnx

from systolica_hdl.errors import SystolicaError, unknown

from ...ir import Shape
from .reader import model_inputs

Shapes = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]
"""Of a model's inputs, in order or by name."""


def symbolic_shape(end: onnx.ValueInfoProto) -> list[int | str]:
    return [
        axis.dim_value if axis.dim_value > 0 else str(axis.dim_param) or f"{end.name}:{number}"
        for number, axis in enumerate(end.type.tensor_type.shape.dim)
    ]


def sizes_from_shapes(model: onnx.ModelProto, shapes: Shapes) -> dict[str, int]:
    """The sizes that arrays of these shapes imply. A leading axis counts examples."""
    ends = {end.name: symbolic_shape(end) for end in model_inputs(model)}
    named = dict(zip(ends, shapes, strict=False)) if isinstance(shapes, Sequence) else shapes
    sizes: dict[str, int] = {}
    for name in ends.keys() & named.keys():
        for axis, size in zip(ends[name][:0:-1], named[name][::-1], strict=False):
            if isinstance(axis, str) and sizes.setdefault(axis, size) != size:
                low, high = sorted((sizes[axis], size))
                raise SystolicaError(f"{axis!r} is {low} in one input and {high} in another")
    return sizes


def input_shapes(model: onnx.ModelProto, sizes: Mapping[str, int]) -> dict[str, Shape]:
    """Each input's shape for one example: a leading axis that `sizes` does not give is 1."""
    ends = {end.name: symbolic_shape(end) for end in model_inputs(model)}
    symbols = [axis for axes in ends.values() for axis in axes if isinstance(axis, str)]
    for name in sizes.keys() - symbols:
        raise unknown("symbolic size", name, dict.fromkeys(symbols))
    for name, axes in ends.items():
        for axis in axes[1:]:
            if isinstance(axis, str) and axis not in sizes:
                raise SystolicaError(
                    f"the size {axis!r} of the input {name!r} is symbolic; "
                    f"give it, as in --size {axis}=16"
                )
    return {
        name: tuple(sizes.get(axis, 1) if isinstance(axis, str) else axis for axis in axes)
        for name, axes in ends.items()
    }
