"""Checks that let a block refuse a bad parameter when it is constructed."""

from numbers import Integral

from ..config import MAX_RTL_ARRAY_SIZE, Config
from ..errors import SystolicaError


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """`value` as an `int`, if it is one of Python's or numpy's integers from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SystolicaError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def require_plain_memory(config: Config, system: str) -> None:
    """Refuse a config whose memory port does not fit a `system` with one 32-bit address space."""
    for key, off in (("memory_channels", "0"), ("long_addresses", "false")):
        if getattr(config, key):
            raise SystolicaError(f"{system} has one memory of at most 4 GiB; set {key}={off}")


def require_buildable(config: Config) -> None:
    """Refuse a config that is too large for the RTL, though the timing model accepts it."""
    if config.array_size > MAX_RTL_ARRAY_SIZE:
        raise SystolicaError(f"the RTL goes up to array_size={MAX_RTL_ARRAY_SIZE}")
