"""Running other programs, so that an interruption leaves none of them behind."""

import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from .errors import SystolicaError

_OUT_OF_MEMORY = re.compile(
    "cannot allocate memory|out of memory|memory exhausted|memory allocation of|MemoryError"
    "|bad_alloc|mmap failed|failed to map segment|Killed signal",
    re.IGNORECASE,
)
"""How Wasmtime, Python, the loader and the C++ compilers say it."""
_LINES_SHOWN = 25


def run_process(
    command: Sequence[str | Path], *, cwd: Path, environment: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """Run `command` to its end. The result's `stdout` has both of its output streams.

    It gets a temporary folder of its own, since a process that is killed cannot clean up.
    """
    with TemporaryDirectory(prefix="systolica-") as scratch, killing_children_on_interrupt():
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**environment, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        output, _ = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, output)


def tool_failure(headline: str, output: str) -> SystolicaError:
    """The error for a tool that failed after it printed `output`."""
    if _OUT_OF_MEMORY.search(output):
        return SystolicaError(
            f"{headline}: out of memory. Raise `ulimit -v` if it is set (Yosys reserves over 4 GiB "
            "of address space, though it uses far less), or try a smaller configuration"
        )
    # Of a tool that is written in Python, keep the error and drop the stack.
    output = re.sub(r"Traceback \(most recent call last\):\n(?: .*\n)*", "", output)
    ending = [line[:300] for line in output.splitlines()[-_LINES_SHOWN:]]
    ending = ending or ["it printed nothing; the system may have killed it for want of memory"]
    return SystolicaError("\n  ".join([f"{headline}:", *ending]))


@contextmanager
def killing_children_on_interrupt() -> Iterator[None]:
    """If the block is interrupted, kill the processes that it started, and all that they started.

    A process group of their own would do that too, but would hide them from Ctrl-Z, and from
    whoever kills this process's group.
    """
    earlier = set(psutil.Process().children())
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        for child in set(psutil.Process().children()) - earlier:
            _kill_tree(child)
        raise


def _kill_tree(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.suspend()  # or make would start another compiler meanwhile
        for child in process.children():
            _kill_tree(child)
        process.kill()
