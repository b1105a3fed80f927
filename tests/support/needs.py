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


def need(present, what):
    if not present:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI must have {what}")
        pytest.skip(f"needs {what}")


def model(name):
    """The path of one of the public models, or of its inputs or expected outputs."""
    need((MODELS / name).exists(), f"{name} of the public models; run `make models`")
    return MODELS / name


def need_tflite_micro():
    need(importlib.util.find_spec("tflite_micro"), "tflite-micro, which is built for x86-64 Linux")
