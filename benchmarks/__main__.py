"""Run every benchmark, or those named: `python -m benchmarks cycles speed`."""

import pkgutil
import subprocess
import sys
from pathlib import Path

available = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name not in ("__main__", "support", "vela")
]
if strangers := set(sys.argv[1:]) - set(available):
    sys.exit(f"no benchmark {', '.join(strangers)}; choose from {', '.join(available)}")
failed = []
for name in sys.argv[1:] or available:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
