"""Try the first mutants that elaborate, or some by number: `python -m benchmarks.mutation 7 9`."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest import ExitCode

from tests.support.needs import ROOT

from ..support import print_table
from .mutants import SOURCE, mutants
from .stages import stages
from .survivors import REASONS

COUNT = 200
TIMEOUT_SECONDS = 240
NOTHING, ENDLESS = "Nothing", "A test that no longer ends"
PYTEST = (
    *("-m", "pytest", "-xq", "-m", "not long", "--tb=line"),
    *("-p", "no:cacheprovider", "-p", "benchmarks.mutation.quick_builds"),
)
FAILED_CHECK = re.compile(r"/tests/\S+\.py:\d+: (assert |AssertionError)")
"""One of the tests' own assertions, which only a design that elaborates can reach."""
ELABORATE = """
from amaranth import Fragment
from systolica_hdl.boards.ulx3s import Ulx3s
from systolica_hdl.chip import Systolica
from tests.support.fuzz.configs import EVERY_OPTION
from tests.support.tools import BUILT

for design in (Systolica(EVERY_OPTION), Ulx3s(BUILT["smallest"].updated({"array_size": 4}))):
    Fragment.get(design, None)
"""


def python(arguments, folder, timeout=TIMEOUT_SECONDS):
    """Run with the RTL that is in `folder`. Returns the exit code, or None if it did not end in
    time, and the output."""
    path = os.pathsep.join([folder, *sys.path])
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path, "SYSTOLICA_CACHE": cache.name, "CI": "true"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        process_group=0,
    )
    try:
        output, _ = process.communicate(timeout=timeout)
        return process.returncode, output
    except subprocess.TimeoutExpired:
        return None, ""
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def require_sound(files):
    """Without a mutant, every test that one might meet must pass."""
    tests = sorted({test for file in files for _, each in stages(file) for test in each})
    code, output = python([*PYTEST, "-n", "auto", *tests], str(SOURCE.parent), timeout=None)
    if code:
        sys.exit(f"{output}\nsome of the tests fail without a mutant")


def verdict(mutant):
    """The tests that catch it, or None if it describes no hardware."""
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(SOURCE, Path(folder, SOURCE.name))
        (copy / mutant.file).write_text(mutant.text, encoding="utf-8")
        for name, tests in stages(mutant.file):
            code, output = python([*PYTEST, *tests], folder)
            assert code not in (ExitCode.USAGE_ERROR, ExitCode.NO_TESTS_COLLECTED), tests
            if code != 0:
                was_simulated = FAILED_CHECK.search(output)
                if not was_simulated and python(["-c", ELABORATE], folder)[0] != 0:
                    return None
                return ENDLESS if code is None else name
    return NOTHING


def verdicts_in_order(numbers):
    """(number, verdict) for the first `COUNT` that describe hardware, tried on every core."""
    waiting, running = iter(numbers), deque()
    with ThreadPoolExecutor(os.cpu_count()) as pool:

        def start_another():
            if (number := next(waiting, None)) is not None:
                running.append((number, pool.submit(verdict, every[number])))

        for _ in range(COUNT):
            start_another()
        while running:
            number, future = running.popleft()
            if found := future.result():
                yield number, found
            else:
                start_another()


every, verdicts, unexplained = mutants(), Counter(), []
numbers = [*map(int, sys.argv[1:])] or range(len(every))
cache = TemporaryDirectory()
require_sound({every[number].file for number in numbers})
for number, found in verdicts_in_order(numbers):
    mutant = every[number]
    verdicts[found] += 1
    reason = REASONS.get(str(mutant), "") if found == NOTHING else ""
    print(f"{number}, line {mutant.line} of {mutant}. {found}. {reason}", flush=True)
    unexplained += [str(number)] * (found == NOTHING and not reason)
caught = verdicts.total() - verdicts[NOTHING]
print(f"\n{verdicts.total()} of {len(every):,} mutants ran.", end=" ")
print(f"Of the {caught + len(unexplained)} that may change behaviour, {caught} were caught.\n")
print_table(("Caught by", "Mutants"), verdicts.most_common())
sys.exit(f"no reason for the survivors {' '.join(unexplained)}" if unexplained else 0)
