"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.support.needs import MODELS


def public_model(file):
    """A public model's path, its inputs and its expected outputs."""
    path = MODELS / file
    if not path.exists():
        sys.exit(f"{path} is missing; run `make models`")
    return path, *(np.load(MODELS / f"{path.stem}.{part}.npy") for part in ("input", "expected"))


def timed(function, *arguments, **options):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def cost_of(*command):
    """The seconds that a command takes, and the most megabytes that any of its processes holds."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def tool(name):
    """A command that is installed beside this Python."""
    return Path(sys.executable).with_name(name)


def print_table(header, rows):
    """As Markdown, one row at a time, since rows can be slow to come."""
    print("|", " | ".join(header), "|")
    print("|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        cells = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)
    print()
