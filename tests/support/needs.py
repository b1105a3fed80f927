"""Things that a user's machine may lack. Without them a test skips, but in CI it fails."""

import importlib.util
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOWNLOADED_MODELS = Path(os.environ.get("SYSTOLICA_MODELS") or ROOT / "build" / "models")
"""Where `make models` puts the public models."""
_MODELS_BESIDE_THE_CLONE = ROOT.parent / "shared" / "models"
MODELS = DOWNLOADED_MODELS
if not os.environ.get("SYSTOLICA_MODELS") and _MODELS_BESIDE_THE_CLONE.is_dir():
    MODELS = _MODELS_BESIDE_THE_CLONE

QUICK_VARIABLE = "SYSTOLICA_QUICK_TESTS"
"""Set by `pytest --quick`, which leaves out the tests of external tools and of public models."""


def need(present, what, *, in_quick_run=False):
    if os.environ.get(QUICK_VARIABLE) and not in_quick_run:
        pytest.skip(f"--quick leaves out tests that need {what}")
    if not present:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI must have {what}")
        pytest.skip(f"needs {what}")


def model(name):
    """The path of one of the public models, or of its inputs or expected outputs."""
    need((MODELS / name).exists(), f"{name} of the public models; run `make models`")
    return MODELS / name


def need_tflite_micro():
    present = importlib.util.find_spec("tflite_micro")
    need(present, "tflite-micro, which is built for x86-64 Linux", in_quick_run=True)


def need_litert():
    need(importlib.util.find_spec("ai_edge_litert"), "ai-edge-litert", in_quick_run=True)
