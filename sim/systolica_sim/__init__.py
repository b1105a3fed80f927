"""Ways to run the device: the golden model, the timing model, the simulators and a board."""

from typing import TYPE_CHECKING

from systolica_hdl.lazy import lazy_imports

if TYPE_CHECKING:
    from .board.simulated import SimulatedBoard

__all__ = ["SimulatedBoard"]
__getattr__ = lazy_imports(__name__, __file__)
