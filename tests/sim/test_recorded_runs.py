"""No cycle moves by accident. `tests/support/fuzz/recorded.py` says how to move one on purpose."""

import pytest

from tests.support.fuzz.recorded import CONFIGS, FOLDER, runs
from tests.support.tools import tool


@pytest.mark.parametrize("name", CONFIGS)
def test_random_programs_run_as_recorded(name):
    tool("verilator")
    recorded = (FOLDER / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    for found, expected in zip(runs(name), recorded, strict=True):
        assert found == expected
