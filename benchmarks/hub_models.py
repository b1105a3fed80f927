"""Transformers from the Hugging Face hub on the golden model, against onnxruntime.

python -m benchmarks.hub_models [NAME ...] [--exports FOLDER]
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from PIL import Image

import systolica
from systolica.api.quantizing import float_inputs
from systolica.runtime.pictures import load_image
from tests.support.needs import ROOT
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.transformer import cosines

from .support import print_table, public_model, timed

PRESET = "v5e"


def exported(name, path):
    if not path.exists():
        script = ROOT / "examples" / "export_encoder.py"
        subprocess.run([sys.executable, script, name, path], check=True, stdout=subprocess.DEVNULL)
    return path


def minilm(folder):
    """As published, with dynamic quantization. The tokens are random words and some padding."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    words = np.random.default_rng(0).integers(2000, 8000, 26)
    ids = np.int64([[101, *words, 102, 0, 0, 0, 0]])
    return path, {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def dinov2(folder):
    """On a photo of a cat."""
    path = exported("facebook/dinov2-small", folder / "dinov2.onnx")
    Image.fromarray(public_model("mobilenet_v2.tflite")[1][0]).save(photo := folder / "cat.png")
    (binding,) = float_inputs(path)
    return path, {binding.name: load_image(photo, binding, "imagenet")}


def whisper(folder):
    """The encoder, on a made-up spectrogram: gliding bands and noise, in a real one's range."""
    path = exported("openai/whisper-tiny", folder / "whisper.onnx")
    (binding,) = float_inputs(path)
    _, bins, frames = np.indices(binding.shape)
    bands = np.sin(bins / 3 + 4 * np.sin(frames / 40)) * np.sin(frames / 11) ** 2
    noise = np.random.default_rng(0).normal(size=binding.shape)
    return path, {binding.name: np.float32(0.4 - bins / 120 + 0.5 * bands + 0.1 * noise)}


LEAST_COSINES = {minilm: 0.99, dinov2: 0.999, whisper: 0.999}


def compare(model, folder, missed):
    path, feeds = model(folder)
    (expected,) = run_onnxruntime(onnx.load(path), feeds).values()
    result, seconds = timed(systolica.run, path, feeds, PRESET, backend="golden")
    found, expected = result.output.astype(np.float64), expected.astype(np.float64)
    whole, worst = cosines(found.ravel(), expected.ravel()), cosines(found, expected).min()
    if not whole >= LEAST_COSINES[model]:
        missed.append(model.__name__)
    return model.__name__, f"{whole:.5f}", LEAST_COSINES[model], f"{worst:.5f}", f"{seconds:.0f} s"


if __name__ == "__main__":
    models = {model.__name__: model for model in LEAST_COSINES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(models)}")
    parser.add_argument("--exports", type=Path, help="a folder that keeps exports between runs")
    arguments, missed = parser.parse_args(), []
    if strangers := set(arguments.names) - models.keys():
        parser.error(f"no model {', '.join(strangers)}; choose from {', '.join(models)}")
    with TemporaryDirectory() as scratch:
        (folder := arguments.exports or Path(scratch)).mkdir(parents=True, exist_ok=True)
        rows = (compare(models[name], folder, missed) for name in arguments.names or models)
        print_table(("Model", "Cosine", "Goal", "Worst token", "Compile and run"), rows)
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
