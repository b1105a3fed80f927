"""`--quick`, which runs a sample of every test file, and the settings of the whole suite."""

import gc
import os
from collections import defaultdict

from tests.support.needs import QUICK_VARIABLE

QUICK_TESTS_PER_FILE = 3
QUICK_SECONDS_PER_TEST = 5


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run a few fast tests of each file.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes too long for --quick")
    if config.getoption("quick"):
        os.environ[QUICK_VARIABLE] = "true"


def pytest_collection_modifyitems(config, items):
    """With `--quick`, keep the first case of the first few tests in each file that are not slow."""
    if not config.getoption("quick"):
        return
    first_cases = defaultdict(dict)
    for item in items:
        if not item.get_closest_marker("slow"):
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
