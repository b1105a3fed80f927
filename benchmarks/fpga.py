"""`edge-64` and `arty` on 7-series FPGAs, against their budgets, and the ULX3S's bitstream."""

from systolica.synthesis import RESOURCES, synthesize

from .support import print_table, timed

BUILDS = (("edge-64", "xc7", "xc7z020"), ("arty", "xc7", "xc7a35t"), ("ulx3s", "ulx3s", None))
BUDGETS = {
    "edge-64": {"luts": 26_000, "dsps": 96},
    "arty": {"luts": 17_000, "dsps": 84, "brams": 40},
}

for preset, target, part in BUILDS:
    result, seconds = timed(synthesize, target, preset, f"build/{preset}", part=part)
    usage = {**dict(sorted(result.blocks.items())), "total": result.total}
    usage[result.target.part] = result.target.capacity
    rows = ((name, *(f"{used[r]:,g}" for r in RESOURCES)) for name, used in usage.items())
    print_table((f"`{preset}` on `{target}`", *RESOURCES.values()), rows)
    if result.timing:
        print(f"\nRouted at {result.timing.fmax_mhz:.1f} MHz; the PLL gives {result.clock_mhz:g}.")
    print(f"It took {seconds / 60:.0f} minutes.\n")
    for resource, most in BUDGETS.get(preset, {}).items():
        assert result.total[resource] <= most, f"{preset} has over {most:,} {RESOURCES[resource]}"
