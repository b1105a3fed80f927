"""Install from a wheel and from a git URL, with no extras, and use that outside the checkout."""

import os
import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support.needs import ROOT

from .support import print_table, public_model, timed

SINE, X, Y = public_model("sine.tflite")
NEEDING_EXTRAS = {
    "fst": ("run", SINE, "-i", "x.npy", "--vcd", "run.fst"),
    "language": ("generate", "distilbert/distilgpt2", "--prompt", "Hello"),
    "onnx": ("run", public_model("mnist_int8.onnx")[0]),
    "serial": ("run", SINE, "-i", "x.npy", "--backend=serial", "--port=none"),
    "soc": ("soc",),
    "sweep": ("sweep", SINE, "-o", "study"),
    "synth": ("synth", "--target=xc7"),
    "toolchain": ("toolchain", "install"),
}


def wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
    )
    return next(folder.glob("*.whl"))


def installed(name, source):
    with TemporaryDirectory(suffix=" é") as scratch:
        folder = Path(scratch)
        venv.create(folder, with_pip=True)
        own = {"PATH": str(folder / "bin"), "HOME": scratch, "LANG": "C.UTF-8"}
        subprocess.run(
            [folder / "bin/pip", "install", "-q", source(folder)],
            check=True,
            env=os.environ | {"PYTHONPATH": ""},
        )

        def systolica(*arguments, status=0):
            done, seconds = timed(
                subprocess.run,
                ["systolica", *arguments],
                cwd=folder,
                env=own,
                capture_output=True,
                text=True,
            )
            assert done.returncode == status, done.stderr
            return done.stdout + done.stderr, seconds

        helping = min(systolica("--help")[1] for _ in range(5))
        printed, demo = systolica("demo")
        assert "5 of 5 digits" in printed and "equals the golden model" in printed
        np.save(folder / "x.npy", X[:2])
        systolica("run", SINE, "-i", "x.npy", "-o", "y.npy")
        assert np.array_equal(np.load(folder / "y.npy"), Y[:2])
        for extra, arguments in NEEDING_EXTRAS.items():
            assert f"pip install '.[{extra}]'" in systolica(*arguments, status=1)[0]
    return name, f"{helping:.2f} s", f"{demo:.0f} s"


sources = {"A wheel": wheel, "A git URL": lambda _: f"git+{ROOT.as_uri()}"}
print_table(
    ("Installed from", "`--help`", "First `demo`"), (installed(*s) for s in sources.items())
)
