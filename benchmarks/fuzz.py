"""50,000 random legal programs on random configurations, and 2,000 damaged ones.

`python -m benchmarks.fuzz 3 4` takes only those configurations.
"""

import sys
from collections import Counter
from dataclasses import asdict

from systolica_sim.backends import open_device
from tests.support.fuzz import illegal
from tests.support.fuzz.configs import OPTIONS, random_config
from tests.support.fuzz.legal import disagreement, open_machine

from .support import print_table

CONFIGS, LEGAL_EACH, DAMAGED_EACH = 20, 2500, 100

failures, endings = [], Counter()


def row(number):
    config = random_config(number)
    with (
        open_machine(config, "verilator") as steady,
        open_machine(config, "verilator", stall_seed=number) as stalling,
        open_machine(config, "golden") as golden,
    ):
        seeds = range(number * LEGAL_EACH, (number + 1) * LEGAL_EACH)
        found = [disagreement(stalling if seed % 4 else steady, golden, seed) for seed in seeds]
    failures.extend(f"{asdict(config)}\n{report}" for report in found if report)
    with open_device(config, "verilator", stall_seed=1, max_cycles=illegal.MAX_CYCLES) as chip:
        endings.update(illegal.ending(chip, seed) for seed in seeds[:DAMAGED_EACH])
    shape = f"{config.arrays} of {config.array_size}×{config.array_size}"
    ports = [config.port_bytes, *[config.weight_port_bytes] * config.has_weight_port]
    options = " ".join(name for name in OPTIONS if getattr(config, name))
    return number, shape, " + ".join(map(str, ports)), options, found.count(None)


numbers = [*map(int, sys.argv[1:])] or range(CONFIGS)
print_table(("Seed", "Arrays", "Port bytes", "Options", "Equal"), map(row, numbers))
print_table(("A damaged program ends with", "Programs"), endings.most_common())
sys.exit("\n\n".join(failures) or 0)
