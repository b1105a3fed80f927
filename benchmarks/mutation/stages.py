"""The parts of `make test` that a mutant meets, the quickest first."""

from pathlib import Path

import grimp

from tests.support.fuzz.recorded import CONFIGS
from tests.support.needs import ROOT

from .mutants import SOURCE

BLOCK, PROOF, CHIP = "A block's tests", "A proof", "The whole chip's tests"
IMPORTS = grimp.build_graph("systolica_hdl", cache_dir=None)
PROOFS = {
    "axi/striper.py": ["striper"],
    "control/expander.py": ["expander"],
    "matrix/line_buffers.py": ["line_buffers"],
    "memory/unpacker.py": ["group_decoder", "unpacker_8"],
    "vector/interlock.py": ["interlock"],
    "parts/streams.py": ["fifo", "block_ram_fifo", "skid"],
    "matrix/weight_fifo.py": ["weight_fifo"],
    "matrix/accumulators.py": ["accumulators"],
    "vector/writeback.py": ["results"],
    "control/queue.py": ["tokens"],
    "axi/manager.py": ["read_manager", "write_manager"],
    "axi/register_file.py": ["register_file"],
    "memory/bursts.py": ["bursts"],
    "links/delivery.py": ["link"],
    "links/port.py": ["link"],
}
RANDOM_TESTS = (
    "test_legal_programs_equal_the_golden_model",
    "test_random_instructions_fault_exactly_past_the_edge",
)
MORE_TESTS = {
    "control/scalar.py": "tests/sim/test_scalar_programs.py",
    "control/loop_buffer.py": "tests/sim/test_scalar_programs.py",
    "axi/manager.py": "tests/hdl/test_axi_models.py",
    "chip.py": "tests/hdl/test_axi_models.py",
}


def block_tests(file):
    """The tests of a file's block, and then those of the blocks that are made with it."""
    module = ".".join(("systolica_hdl", *Path(file).with_suffix("").parts))
    users = IMPORTS.find_downstream_modules(module) - {"systolica_hdl.export"}
    if not module.startswith(("systolica_hdl.parts", "systolica_hdl.interfaces")):
        users = {user for user in users if user.rpartition(".")[0] == module.rpartition(".")[0]}
    for each in (module, *sorted(users)):
        *folders, name = each.split(".")[1:]
        if (ROOT / (path := Path("tests/hdl", *folders, f"test_{name}.py"))).exists():
            yield str(path)


def stages(file):
    """Each has a name, and the tests to run for a mutant of `file`."""
    if tests := tuple(block_tests(file)):
        yield BLOCK, tests
    if proofs := PROOFS.get(file):
        test = "tests/formal/test_proofs.py::test_holds_by_induction"
        yield PROOF, tuple(f"{test}[{proof}]" for proof in proofs)
    if file.startswith("boards/"):
        yield CHIP, ("tests/sim/test_board.py",)
        return
    for name in CONFIGS:
        recorded = f"tests/sim/test_recorded_runs.py::test_random_programs_run_as_recorded[{name}]"
        tests = RANDOM_TESTS[: 1 if name == "tiny" else None]
        yield CHIP, (recorded, *(f"tests/sim/test_random_programs.py::{t}[{name}]" for t in tests))
    if "fault" in (SOURCE / file).read_text(encoding="utf-8"):
        yield CHIP, ("tests/sim/test_faults.py",)
    if file in MORE_TESTS:
        yield CHIP, (MORE_TESTS[file],)
