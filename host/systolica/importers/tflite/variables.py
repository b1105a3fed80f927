"""Resource variables, in which a streaming model keeps what it has seen. They become states."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...ir import Tensor, require
from ...ops.movement import reshape
from .layer import ELEMENTS, Layer, Variable, declare, operator

_STATE = "A variable is [state](command-line.md#state) that can be carried from run to run."


@operator("VAR_HANDLE", f"{_STATE} It keeps one shape and type.")
def _var_handle(layer: Layer) -> Tensor:
    """A handle is a constant that has the variable's name."""
    return Tensor.constant(layer.source.variable_name, 0)


def _variable(layer: Layer) -> Variable:
    name = layer.input(0, "resource", role="handle").name
    require(name in layer.variables, "its handle does not come from VAR_HANDLE")
    return layer.variables[name]


def _require_like(x: Tensor, value: Tensor, what: str) -> None:
    require(
        (x.size, x.dtype) == (value.size, value.dtype),
        f"its variable is {x.dtype} of shape {x.shape}, and {what} {value.dtype} of {value.shape}",
    )


@operator("READ_VARIABLE", "Any type that the chip holds.")
def _read_variable(layer: Layer) -> Tensor:
    variable = _variable(layer)
    wanted = declare(variable.name, layer.output()).tensor
    require(min(wanted.shape, default=1) > 0, f"its variable has shape {wanted.shape}")
    if variable.value is None:
        if variable.first:
            _require_like(wanted, variable.first, "starts as")
        if variable.is_assigned:
            variable.value = variable.before = wanted
        else:
            require(variable.first, "its variable is never given a value")
            variable.value = variable.first
    assert variable.value
    _require_like(wanted, variable.value, "was given")
    return reshape(layer.builder, variable.value, wanted.shape)


@operator("ASSIGN_VARIABLE", "As in the runtime, it stores the bytes, whatever their scale.")
def _assign_variable(layer: Layer) -> Iterator[Tensor]:
    variable, x = _variable(layer), layer.input(1, *ELEMENTS, role="value")
    if variable.before:
        _require_like(variable.before, x, "is given")
        if not variable.first:  # TFLite Micro fills each byte with the zero point
            zeros = np.full(x.size * x.dtype.itemsize, x.grid.zero_point & 0xFF, np.uint8)
            layer.spend(zeros.nbytes)
            variable.first = replace(x, data=zeros.view(x.dtype).reshape(x.shape))
        x = reshape(layer.builder, x, variable.before.shape)
    variable.value = x
    return iter(())


@operator("CALL_ONCE", "Its subgraph gives variables their first values, which may be any.")
def _call_once(layer: Layer) -> Iterator[Tensor]:
    for name, value in layer.initialize(layer.option("InitSubgraphIndex")).items():
        if variable := layer.variables.get(name):
            require(variable.value is None, f"the variable {name!r} is used before it")
            require(value.is_constant, f"the first value of {name!r} is not a constant")
            variable.first = value
    return iter(())
