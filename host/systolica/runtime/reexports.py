"""Public names of `systolica` that the other two packages define.

They pass through here because `lazy_loader` follows only imports within a package.
"""

from systolica_hdl.config import PRESETS, Config, load_config
from systolica_hdl.errors import SystolicaError
from systolica_sim.device import ChipFault, Hang
from systolica_sim.slices import LinkErrors

__all__ = ["PRESETS", "ChipFault", "Config", "Hang", "LinkErrors", "SystolicaError", "load_config"]
