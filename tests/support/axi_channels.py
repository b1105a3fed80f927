"""An AXI bus as streams, for `Bench`."""

from types import SimpleNamespace

from amaranth import Cat


def stream(bus, prefix, *fields):
    """One of a bus's five channels."""
    valid, ready, *pins = (getattr(bus, prefix + name) for name in ("valid", "ready", *fields))
    return SimpleNamespace(valid=valid, ready=ready, payload=Cat(pins))
