"""Damaged files of each format that we read, or of those named, under caps on memory and time."""

import resource
import signal
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import damage, damaged_checkpoints

from .support import print_table

FORMATS = damage.FORMATS | damaged_checkpoints.FORMATS
FILES, CHECKPOINTS, CPU_SECONDS, MEMORY_BYTES = 1000, 200, 10, 4 << 30
OUTCOMES = ("Get a message", "Still work", f"Take over {CPU_SECONDS} s")


class OutOfTime(BaseException):
    pass


def stop(*_):
    raise OutOfTime


def outcome(suffix, seed):
    """A traceback, or running out of memory, ends the benchmark."""
    with TemporaryDirectory() as folder:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            return OUTCOMES[not damage.is_refused(suffix, seed, Path(folder), FORMATS)]
        except OutOfTime:
            slow.append(f"{seed}.{suffix}")
            return OUTCOMES[2]
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def row(suffix):
    name, count = (f".{suffix}", FILES) if suffix in damage.FORMATS else (suffix, CHECKPOINTS)
    counts = Counter(outcome(suffix, seed) for seed in range(count))
    return f"`{name}`", *(counts[name] for name in OUTCOMES)


slow = []
if __name__ == "__main__":
    signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    print_table(("Damaged files", *OUTCOMES), map(row, sys.argv[1:] or FORMATS))
    print("\nThe slow ones, by seed:", *slow or ["none"])
