"""The value at which a user holds one of a model's inputs."""

from collections.abc import Sequence

import numpy as np

from systolica_hdl.errors import SystolicaError

_MAX_ELEMENTS = 1 << 24
"""That a value may be repeated to."""


def held_value(
    name: str, value: np.ndarray, dtype: np.dtype, shape: Sequence[int | None]
) -> np.ndarray:
    """`value` in the input's type, and broadcast to its shape, in which None is any size."""
    if value.dtype.kind not in "biuf" or dtype.kind not in "biuf":
        raise SystolicaError(f"the constant {name!r} is {value.dtype}, for an input of {dtype}")
    with np.errstate(all="ignore"):
        held = value.astype(dtype)
    same = np.isfinite(held) == np.isfinite(value) if dtype.kind == "f" else held == value
    if not np.all(same):
        raise SystolicaError(f"the constant {name!r} does not fit the input's type, {dtype}")
    if held.size == 1:
        held = held.reshape(())
    given = ((1,) * len(shape) + held.shape)[held.ndim :]
    sizes = [own if size is None else size for size, own in zip(shape, given, strict=True)]
    try:
        held = np.broadcast_to(held, sizes)
    except ValueError as error:
        wanted = tuple("any" if size is None else size for size in shape)
        raise SystolicaError(
            f"the constant {name!r} has shape {value.shape}, and the input has {wanted}"
        ) from error
    if held.size > max(value.size, _MAX_ELEMENTS):
        raise SystolicaError(f"the constant {name!r} would have {held.size:,} elements")
    return held.copy()
