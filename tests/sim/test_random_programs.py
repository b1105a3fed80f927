"""Random programs, legal and damaged. `make bench BENCH=fuzz` runs far more."""

from collections import Counter
from dataclasses import replace

import pytest

from systolica_hdl.isa import Activate, Rounding, WriteHostMemory, decode
from systolica_hdl.isa.fields import slots
from systolica_hdl.isa.instructions import ENGINE_INSTRUCTIONS, INSTRUCTIONS
from systolica_hdl.isa.scalar import SCALAR_INSTRUCTIONS
from systolica_sim.backends import open_device
from systolica_sim.golden import Golden
from tests.support.chips import ending
from tests.support.fuzz import edges, illegal
from tests.support.fuzz.configs import EVERY_OPTION, random_config
from tests.support.fuzz.legal import disagreement, open_machine
from tests.support.fuzz.programs import Generator
from tests.support.tools import BUILT, tool

CONFIGS = {
    "every-option": EVERY_OPTION,
    **{f"random-{seed}": random_config(seed, most_lanes=4) for seed in (1, 2)},
    **BUILT,
}


@pytest.mark.parametrize("name", CONFIGS)
def test_legal_programs_equal_the_golden_model(name):
    tool("verilator")
    config = CONFIGS[name]
    with (
        open_machine(config, "verilator") as steady,
        open_machine(config, "verilator", stall_seed=1) as stalling,
        open_machine(config, "golden") as golden,
    ):
        for seed in range(30):
            assert disagreement((steady, stalling)[seed % 2], golden, seed) is None


@pytest.mark.parametrize("name", ["every-option", "tiny"])
def test_damaged_programs_end_and_keep_to_their_windows(name):
    tool("verilator")
    config = CONFIGS[name]
    with open_device(config, "verilator", stall_seed=1, max_cycles=illegal.MAX_CYCLES) as chip:
        endings = Counter(illegal.ending(chip, seed) for seed in range(150))
        assert disagreement(chip, Golden(config), 0) is None
    assert {"halt", "hang", "illegal_instruction", "memory_address", "buffer_address"} <= {*endings}


@pytest.mark.parametrize("name", ["every-option", "edge-64"])
def test_random_instructions_fault_exactly_past_the_edge(name):
    tool("verilator")
    golden, tried = Golden(CONFIGS[name]), 0
    with open_device(CONFIGS[name], "verilator", max_cycles=illegal.MAX_CYCLES) as chip:
        for seed in range(200):
            for image in edges.at_the_edge(golden, seed):
                assert ending(chip, image) == ending(golden, image), seed
                tried += 1
    assert tried > 200


def test_the_programs_have_every_instruction():
    generator = Generator(EVERY_OPTION, 0, linked=True)
    program = decode(generator.image(generator.steps(300)).code, EVERY_OPTION)
    assert {type(each.instruction) for each in program} == {*INSTRUCTIONS, *SCALAR_INSTRUCTIONS}


def test_every_operand_takes_several_values():
    config = EVERY_OPTION.updated({"array_size": 4})  # the least with a line buffer
    generator = Generator(config, 0, linked=True, far=True)
    steps = generator.steps(600)
    for kind in ENGINE_INSTRUCTIONS.values():
        drawn = [generator.spread(op) for step in steps for op in step if type(op) is kind]
        fixed = [s.name for s in slots(kind, config) if len({*map(s.of, drawn)}) < 2]
        # A broadcast result is illegal, and the writable windows are small.
        assert fixed == {Activate: ["result.broadcast"], WriteHostMemory: ["offset_high"]}.get(
            kind, []
        )


def test_a_failure_is_shrunk_to_the_instruction_that_shows_it():
    class Faulty(Golden):
        def _run_instruction(self, op, fifo):
            if isinstance(op, Activate) and op.rounding == Rounding.AWAY:
                op = replace(op, offset=op.offset ^ 1)
            super()._run_instruction(op, fifo)

    config = BUILT["tiny"]
    reports = (disagreement(Faulty(config), Golden(config), seed) for seed in range(20))
    _, instruction = next(filter(None, reports)).replace("\\\n", "").splitlines()
    assert instruction.startswith("activate") and "rounding=away" in instruction
