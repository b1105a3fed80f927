"""The tests that take too long for `make test`. `tests/long_tests.txt` names them."""

import os
import subprocess
import sys

from tests.support.needs import ROOT

command = [sys.executable, "-m", "pytest", "-m", "long", "-n", "auto", "--dist", "worksteal"]
environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
sys.exit(subprocess.run(command, cwd=ROOT, env=environment).returncode)
