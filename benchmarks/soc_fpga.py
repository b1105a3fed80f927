"""The RISC-V system's bitstream for the ULX3S, which must route at 50 MHz or more."""

import systolica
from systolica.synthesis import RESOURCES

from .support import print_table, timed

built, seconds = timed(systolica.build_soc, "ulx3s")
routed = built.synthesis
usage = {"The system": routed.total, routed.target.part: routed.target.capacity}
rows = ((name, *(f"{used[r]:,g}" for r in RESOURCES)) for name, used in usage.items())
print_table(("", *RESOURCES.values()), rows)
print(f"\nRouted at {routed.timing.fmax_mhz:.1f} MHz, in {seconds / 60:.0f} minutes.")
assert routed.timing.fmax_mhz >= routed.clock_mhz == 50
