"""Try the first mutants that elaborate, or some by number: `python -m benchmarks.mutation 7 9`."""

import os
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
TIMEOUT_SECONDS = 400
NOTHING, ENDLESS = "Nothing", "A test that no longer ends"
PYTEST = ("-m", "pytest", "-xq", "-p", "no:cacheprovider", "-p", "benchmarks.mutation.quick_builds")
ELABORATE = """
from amaranth import Fragment
from systolica_hdl.boards.ulx3s import Ulx3s
from systolica_hdl.chip import Systolica
from tests.support.fuzz.configs import EVERY_OPTION
from tests.support.tools import BUILT

for design in (Systolica(EVERY_OPTION), Ulx3s(BUILT["smallest"].updated({"array_size": 4}))):
    Fragment.get(design, None)
"""


def exit_code(arguments, folder, timeout=TIMEOUT_SECONDS):
    """Run Python with the RTL that is in `folder`. None means that it did not end in time."""
    path = os.pathsep.join([folder, *sys.path])
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path, "SYSTOLICA_CACHE": cache.name, "CI": "true"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def require_sound(files):
    """Without a mutant, every test that one might meet must pass."""
    tests = sorted({test for file in files for _, each in stages(file) for test in each})
    if exit_code([*PYTEST, "-n", "auto", "-m", "not long", *tests], str(SOURCE.parent), None):
        sys.exit("some of the tests fail without a mutant")


def verdict(mutant):
    """The tests that catch it, or None if it describes no hardware."""
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(SOURCE, Path(folder, SOURCE.name))
        (copy / mutant.file).write_text(mutant.text, encoding="utf-8")
        if exit_code(["-c", ELABORATE], folder) != 0:
            return None
        for name, tests in stages(mutant.file):
            code = exit_code([*PYTEST, "-m", "not long", *tests], folder)
            assert code not in (ExitCode.USAGE_ERROR, ExitCode.NO_TESTS_COLLECTED), tests
            if code != 0:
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
caught = 1 - verdicts[NOTHING] / verdicts.total()
print(f"\n{verdicts.total()} of {len(every):,} mutants ran, and {caught:.1%} were caught.\n")
print_table(("Caught by", "Mutants"), verdicts.most_common())
sys.exit(f"no reason for the survivors {' '.join(unexplained)}" if unexplained else 0)
