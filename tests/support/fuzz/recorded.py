"""A record of what the RTL does with some random programs, down to the cycle.

The golden model knows results and no timing, and the timing model is an estimate. So neither shows
a change that costs one cycle, or that blames another word for a fault. This record does. After a
change that is meant to, run `python -m tests.support.fuzz.recorded` and read the difference.
"""

import hashlib
from dataclasses import replace

from systolica_hdl.registers import REGISTERS
from systolica_sim.backends import open_device
from systolica_sim.device import ChipFault, Hang
from tests.support.fuzz.configs import EVERY_OPTION
from tests.support.fuzz.illegal import damaged
from tests.support.fuzz.legal import generator_for, open_machine, outcome
from tests.support.fuzz.programs import Generator
from tests.support.needs import ROOT
from tests.support.tools import BUILT

FOLDER = ROOT / "tests" / "sim" / "recorded"
CONFIGS = {"every-option": EVERY_OPTION, "edge-64": BUILT["edge-64"], "tiny": BUILT["tiny"]}
LEGAL_SEEDS, DAMAGED_SEEDS = range(100, 116), range(200, 240)
MAX_CYCLES = 10_000


def digest(*values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def registers(machine):
    (chip,) = getattr(machine, "chips", [machine])
    return [chip.read_register(name) for name in REGISTERS]


def legal_runs(config):
    """Each program's cycles, and a digest of its results, counters, trace and registers."""
    with (
        open_machine(config, "verilator") as steady,
        open_machine(config, "verilator", stall_seed=1) as stalling,
    ):
        for seed in LEGAL_SEEDS:
            machine = stalling if seed % 4 == 3 else steady
            generator = generator_for(machine, seed)
            results, measured = outcome(machine, generator, generator.image(generator.steps(30)))
            (measured,) = measured if generator.linked else [measured]
            details = digest(results, measured, registers(machine))
            yield f"legal {seed}: {measured.counters.cycles} cycles, {details}"


def damaged_runs(config):
    """How each program ends, and a digest of the registers then."""
    with open_device(config, "verilator", max_cycles=MAX_CYCLES) as chip:
        for seed in DAMAGED_SEEDS:
            generator = Generator(config, seed)
            image = generator.image(generator.steps(8))
            chip.load(replace(image, code=damaged(image.code, generator.random)))
            try:
                chip.run()
                ending = "halt"
            except ChipFault as fault:
                ending = f"{fault.fault.name.lower()} at word {fault.pc}"
            except Hang:
                ending = "hang"
            yield f"damaged {seed}: {ending}, {digest(registers(chip))}"


def runs(name):
    yield from legal_runs(CONFIGS[name])
    yield from damaged_runs(CONFIGS[name])


if __name__ == "__main__":
    for name in CONFIGS:
        (FOLDER / f"{name}.txt").write_text("\n".join([*runs(name), ""]), encoding="utf-8")
