"""Try the first mutants that elaborate, or some by number: `python -m benchmarks.mutation 7 9`."""

import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.needs import ROOT

from ..support import print_table
from .mutants import SOURCE, mutants
from .survivors import REASONS

COUNT = 200
TIMEOUT_SECONDS = 900
PYTEST = ("-m", "pytest", "-x", "-p", "no:cacheprovider")
ELABORATE = """
from amaranth import Fragment
from systolica_hdl.boards.ulx3s import Ulx3s
from systolica_hdl.chip import Systolica
from tests.support.fuzz.configs import EVERY_OPTION
from tests.support.tools import BUILT

for design in (Systolica(EVERY_OPTION), Ulx3s(BUILT["smallest"])):
    Fragment.get(design, None)
"""
PROVED = {
    "axi/striper.py": "striper",
    "control/expander.py": "expander",
    "matrix/line_buffers.py": "line_buffers",
    "memory/unpacker.py": "unpacker or group_decoder",
    "vector/interlock.py": "interlock",
}
WHOLE_CHIP = [
    ("tests/sim/test_random_programs.py", "tests/sim/test_faults.py", "-k", "tiny"),
    ("tests/sim/test_random_programs.py", "-k", "every-option"),
    ("tests/sim/test_random_programs.py", "tests/sim/test_timing.py", "-k", "edge-64"),
]


def stages(mutant):
    """Parts of `make test`, the quickest first."""
    folder = Path("tests/hdl", mutant.file).parent
    own = folder / f"test_{Path(mutant.file).name}"
    if (ROOT / own).exists():
        yield "A block's tests", (own,)
    if folder.name != "hdl" and {*(ROOT / folder).glob("test_*.py")} != {ROOT / own}:
        yield "A block's tests", (folder, f"--ignore={own}")
    if folder.name in ("hdl", "parts"):
        yield "A block's tests", ("tests/hdl", "-k", "not export and not axi_models")
    if proofs := PROVED.get(mutant.file):
        yield "A proof", ("tests/formal", "-k", f"induction and ({proofs})")
    if folder.name == "control":
        yield "The whole chip's tests", ("tests/sim/test_scalar_programs.py",)
    yield from (("The whole chip's tests", tests) for tests in WHOLE_CHIP)


def passes(arguments, folder=None):
    """Whether Python succeeds in time, with the RTL that is in `folder`."""
    mutated = (
        {"PYTHONPATH": os.pathsep.join([folder, *sys.path]), "SYSTOLICA_CACHE": folder}
        if folder
        else {}
    )
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | mutated | {"CI": "true"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        return process.wait(TIMEOUT_SECONDS) == 0
    except subprocess.TimeoutExpired:
        return False
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


@cache
def require_sound(tests):
    if not passes([*PYTEST, *tests]):
        sys.exit(f"{tests} fail without a mutant")


def verdict(mutant):
    """The tests that catch it, or None if it describes no hardware."""
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(SOURCE, Path(folder, SOURCE.name))
        (copy / mutant.file).write_text(mutant.text, encoding="utf-8")
        if not passes(["-c", ELABORATE], folder):
            return None
        for name, tests in stages(mutant):
            if not passes([*PYTEST, *tests], folder):
                require_sound(tests)
                return name
    return "Nothing"


every, verdicts, unexplained = mutants(), Counter(), []
for number in [*map(int, sys.argv[1:])] or range(len(every)):
    if found := verdict(mutant := every[number]):
        verdicts[found] += 1
        reason = REASONS.get(str(mutant), "") if found == "Nothing" else ""
        print(f"{number}, line {mutant.line} of {mutant}. {found}. {reason}", flush=True)
        unexplained += [str(number)] * (found == "Nothing" and not reason)
    if verdicts.total() == COUNT:
        break
caught = 1 - verdicts["Nothing"] / verdicts.total()
print(f"\n{verdicts.total()} of {len(every):,} mutants ran, and {caught:.1%} were caught.\n")
print_table(("Caught by", "Mutants"), verdicts.most_common())
sys.exit(f"no reason for the survivors {' '.join(unexplained)}" if unexplained else 0)
