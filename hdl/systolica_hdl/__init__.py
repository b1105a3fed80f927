"""The device: its configuration, its RTL as Amaranth components, and its Verilog."""

import lazy_loader

# `__init__.pyi` lists the public names. Each loads on first use, so commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
