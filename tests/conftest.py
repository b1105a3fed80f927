"""The suite's settings: which tests are `long`, and `--quick`, which runs a sample of each file."""

import gc
import os
import re
from collections import defaultdict

import pytest

from tests.support.needs import QUICK_VARIABLE, ROOT

QUICK_TESTS_PER_FILE = 3
QUICK_SECONDS_PER_TEST = 5


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run a few fast tests of each file.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes too long for --quick")
    config.addinivalue_line("markers", "long: takes too long for `make test`; see long_tests.txt")
    if config.getoption("quick"):
        os.environ[QUICK_VARIABLE] = "true"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    mark_long_tests(items)
    if config.getoption("quick"):
        keep_a_sample(config, items)


def mark_long_tests(items):
    lines = (ROOT / "tests" / "long_tests.txt").read_text(encoding="utf-8").splitlines()
    patterns = [re.escape(line).replace(r"\*", ".*") for line in lines if line and line[0] != "#"]
    is_long = re.compile(f"tests/({'|'.join(patterns)})").match
    for item in items:
        if is_long(item.nodeid):
            item.add_marker("long")


def keep_a_sample(config, items):
    """The first case of the first few tests in each file that are not slow."""
    first_cases = defaultdict(dict)
    for item in items:
        if not (item.get_closest_marker("slow") or item.get_closest_marker("long")):
            first_cases[item.path].setdefault(item.originalname, item)
    kept = {
        item for cases in first_cases.values() for item in [*cases.values()][:QUICK_TESTS_PER_FILE]
    }
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_collection_finish():
    """Keep the collector from walking every test and library over and over."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_terminal_summary(terminalreporter, config):
    """With `--quick`, name the tests that have grown too slow for it."""
    if config.getoption("quick"):
        for report in terminalreporter.getreports("passed"):
            if report.duration > QUICK_SECONDS_PER_TEST:
                terminalreporter.line(
                    f"{report.nodeid} took {report.duration:.0f} s; consider @pytest.mark.slow"
                )
