"""MiniLM and large products on the RTL of `v5e-mini`; `v5e` exported and estimated."""

import os
import sys
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from ml_dtypes import bfloat16
from transformers import AutoTokenizer

import systolica
from systolica.importers.matmul import matmul_graph
from tests.support.onnx_runtime import run_onnxruntime
from tests.support.transformer import cosines

from .support import cost_of, print_table, timed, tool

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "A small chip reads this sentence and turns each of its words into numbers"
TOKENS, LEAST_COSINE, MOST_SECONDS, MOST_EXPORT_SECONDS = 16, 0.9995, 600, 120


def minilm():
    feeds = dict(AutoTokenizer.from_pretrained(MODEL)([SENTENCE], return_tensors="np"))
    assert feeds["input_ids"].shape == (1, TOKENS)
    path = hf_hub_download(MODEL, "onnx/model.onnx")
    result, seconds = timed(systolica.run, path, feeds, "v5e-mini", backend="verilator", check=True)
    (expected,) = run_onnxruntime(onnx.load(path), feeds).values()
    least, estimate = cosines(result.output, expected).min(), systolica.estimate(result.program)
    yield "MiniLM, 16 tokens: cycles", f"{result.cycles:,} ({estimate.cycles:,} estimated)", True
    yield "MiniLM: utilization", f"{result.utilization:.1%}", True
    yield "MiniLM: least cosine to onnxruntime", f"{least:.6f}", least >= LEAST_COSINE
    job = "MiniLM: building, compiling, running, and finding it equal to the golden model"
    yield job, f"{seconds:.0f} s", seconds < MOST_SECONDS


def products():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 256, 256))
    for dtype in np.dtype(np.int8), bfloat16:
        result = systolica.matmul(a.astype(dtype), b.astype(dtype), "v5e-mini", backend="verilator")
        np.testing.assert_array_equal(result.output, a @ b)
        figure = f"{result.cycles:,} cycles, {result.utilization:.1%}"
        yield f"256×256×256 in {dtype.name}", figure, result.utilization >= 0.9


def whole_chip(folder):
    seconds, megabytes = cost_of(tool("systolica"), "verilog", "--config", "v5e", "-o", folder)
    yield "`v5e`: export", f"{seconds:.0f} s, {megabytes:,.0f} MB", seconds < MOST_EXPORT_SECONDS
    graph = matmul_graph((8192, 4096), bfloat16, np.ones((4096, 4096), bfloat16))
    tflops = systolica.estimate(graph, "v5e").tops
    yield "`v5e`: 8192×4096×4096, estimated", f"{tflops:.1f} TFLOPS", abs(tflops / 197 - 1) <= 0.05


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ["SYSTOLICA_CACHE"] = scratch
        rows = [*minilm(), *products(), *whole_chip(scratch)]
    print_table(("On `v5e-mini` in Verilator, unless named", ""), (row[:2] for row in rows))
    missed = [name for name, _, met in rows if not met]
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)
