"""Verilator's line and toggle coverage of a chip with every option, under random programs.

The lines that were never run, and the bits that never toggled, go to `build/coverage.txt`.
"""

import os
import re
import struct
from collections import Counter, defaultdict
from contextlib import suppress
from ctypes import c_void_p
from pathlib import Path
from tempfile import TemporaryDirectory

from systolica_hdl.isa import (
    Activate,
    Branch,
    Channels,
    Label,
    Link,
    Operation,
    ReadHostMemory,
    ReadScalar,
    ReadWeights,
    Receive,
    Scalar,
    Segment,
    Send,
    WriteHostMemory,
)
from systolica_hdl.isa.words import scalar_word
from systolica_hdl.registers import REGISTERS
from systolica_sim.device import ChipFault, Hang
from systolica_sim.rtl.slices import VerilatorSlice
from systolica_sim.rtl.verilator_backend import VerilatorChip
from systolica_sim.rtl.verilator_build import chip_library, chip_verilog
from systolica_sim.slices import LinkErrors
from tests.sim.test_faults import boundaries
from tests.support.chips import image
from tests.support.fuzz import illegal
from tests.support.fuzz.configs import EVERY_OPTION as CONFIG
from tests.support.fuzz.legal import BAD_WIRES, Loopback, disagreement, open_machine, outcome
from tests.support.fuzz.programs import Generator

from .support import print_table

LEGAL, DAMAGED = 80, 40
SOURCE = chip_verilog(CONFIG).splitlines()
LIBRARY = chip_library(CONFIG, coverage=True)
RARE = [
    [Label(0), Branch(0)],
    [Scalar(Operation.INDEX, 1)],
    [Scalar(Operation.ADD, 1, k, k) for k in range(16)],
    [Activate(indexed=(("offset", k),)) for k in range(1, 16)],
    [ReadScalar(1, address=CONFIG.buffer_bytes)],
    [Send(address=-1)],
    [Receive(address=-1)],
    [Activate(channels=Channels.BIAS, channel_address=-1)],
]
counts = Counter()


class CountingChip(VerilatorChip):
    def __init__(self, config, **options):
        super().__init__(config, library=LIBRARY, **options)

    def close(self):
        with TemporaryDirectory() as folder:
            path = Path(folder, "coverage.dat")
            self.library.bench_write_coverage(c_void_p(self.bench), os.fsencode(path))
            for key, count in re.findall(r"^C '(.*)' (\d+)$", path.read_text(), re.M):
                about = dict(re.findall("\x01(\\w+)\x02([^\x01]*)", key))
                counts[about["page"], int(about["l"]), about["n"], about["o"]] += int(count)
        super().close()


class CountingSlice(VerilatorSlice):
    chip_type = CountingChip


def run_programs():
    golden = open_machine(CONFIG, "golden")
    with CountingSlice(CONFIG, Loopback(), stall_seed=1, link_errors=BAD_WIRES) as machine:
        for seed in range(LEGAL):
            assert (report := disagreement(machine, golden, seed)) is None, report
    with CountingSlice(CONFIG, Loopback(), link_errors=LinkErrors(drop=0.4)) as machine:
        for seed in range(5):
            assert (report := disagreement(machine, golden, seed)) is None, report
    for link in Link:
        errors = LinkErrors(dead=((0, link),), dead_from=2000)
        with CountingSlice(CONFIG, Loopback(), link_errors=errors) as machine, suppress(ChipFault):
            generator = Generator(CONFIG, link, linked=True)
            outcome(machine, generator, generator.image(generator.steps(200)))
    with CountingChip(CONFIG, stall_seed=2, max_cycles=illegal.MAX_CYCLES) as chip:
        for seed in range(DAMAGED):
            illegal.ending(chip, seed)


def run_faults():
    """Each address fault, bus errors, a loop without work, and every bit of every register."""
    with CountingChip(CONFIG) as chip:
        kinds = (ReadHostMemory, ReadWeights, WriteHostMemory)
        programs = [[kind(segment=Segment.WORK, offset=1 << 20)] for kind in kinds]
        strays = [each for cases in boundaries(CONFIG, 1).values() for each in cases.values()]
        for program in [*programs, *strays, *RARE]:
            chip.load(image(CONFIG, *program))
            chip.write_register("work_size", 1 << 21)
            with suppress(ChipFault, Hang):
                chip.run()
        for jump in (-9, 1):
            chip.load(
                image(CONFIG, ending=struct.pack("<2Q", scalar_word(Branch(0), CONFIG, jump), 1))
            )
            with suppress(ChipFault):
                chip.run()
        for value in (0xFFFF_FFFF, 0):
            for name in REGISTERS:
                chip.write_register(name, value)
                chip.read_register(name)
            with suppress(ChipFault, Hang):
                chip.run()


def block_of(module):
    """A child of the core, or else the shell. A repeated part stands for itself."""
    path = re.sub(r"^systolica(_core(?=_))?_?|__\w*$", "", module)
    name = re.match(r"[a-z]+_queue|weight_fetch|[a-z]*", path)[0]
    return "queues" if name.endswith("_queue") else {"link": "links", "": "shell"}.get(name, name)


run_programs()
run_faults()

totals, holes = defaultdict(Counter), []
for (page, line, _, comment), count in sorted(counts.items()):
    kind, module = page.removeprefix("v_").split("/")
    kind, text = "toggle" if kind == "toggle" else "line", SOURCE[line - 1].strip()
    # Yosys's own guards and its steps towards a signal are no part of the design.
    if "(_start)" in text or (kind == "toggle" and comment.startswith("_")):
        continue
    for block in (block_of(module), "all"):
        totals[block].update({kind: 1, f"{kind} hit": count > 0})
    if not count:
        holes.append(f"{kind}\t{module}\t{line}\t{comment}\t{text}\n")
Path("build").mkdir(exist_ok=True)
Path("build/coverage.txt").write_text("".join(holes))


def shares(total):
    for kind in ("line", "toggle"):
        yield from (total[kind], f"{total[f'{kind} hit'] / total[kind]:.1%}" if total[kind] else "")


rows = sorted(totals.items(), key=lambda item: (item[0] == "all", item[0]))
print_table(
    ("Block", "Lines and branches", "Run", "Edges of bits", "Toggled"),
    ((block, *shares(total)) for block, total in rows),
)
