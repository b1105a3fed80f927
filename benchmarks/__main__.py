"""Run every benchmark, or those named: `python -m benchmarks cycles speed`.

Each one that succeeds has its tables written into the manual.
"""

import pkgutil
import subprocess
import sys
from pathlib import Path

from .manual import write_figures

available = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name not in ("__main__", "manual", "support", "vela")
]


def succeeds(name):
    print(f"\n## {name}\n", flush=True)
    command, output = [sys.executable, "-u", "-m", f"benchmarks.{name}"], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            output += line
    if process.returncode:
        return False
    for header in (missing := write_figures(name, output)):
        print(f"It did not print the manual's table {header}", file=sys.stderr)
    return not missing


if strangers := set(sys.argv[1:]) - set(available):
    sys.exit(f"no benchmark {', '.join(strangers)}; choose from {', '.join(available)}")
failed = [name for name in sys.argv[1:] or available if not succeeds(name)]
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
