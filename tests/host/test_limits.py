"""Small inputs that ask for too much are refused at once, in little memory. See docs/limits.md."""

import os
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest

from systolica.importers.table import MAX_ROWS
from systolica.runtime.program import MAX_BATCH

MEMORY_BYTES, CPU_SECONDS = 1 << 30, 10

ENDLESS_SUMS = """\
activate source.space=accumulators result.space=accumulators result.address=1 width=1 \
    counts=65536,65536,65536
halt
"""
OVERLAPPING_READS = """\
activate source.strides=2,3,5 result.space=accumulators width=1 counts=16384,16384,16384
halt
"""
# The inputs, the command's arguments, and the limit and remedy that the message must name.
TABLE, STATS = "table.csv", "--stats out.json"
CASES = {
    "instructions": (
        {TABLE: "small,8,8,8,\nlarge,1000000,1024,1024,"},
        f"estimate {TABLE} --config tiny {STATS}",
        "by layer large, and the limit is 2,097,152; use a smaller batch or a larger chip",
    ),
    "instructions-of-a-product": (
        {"a.npy": (4096, 1), "b.npy": (1, 131000)},
        "matmul a.npy b.npy -o c.npy --backend golden --config tiny --set accumulator_rows=64",
        "by layer matmul, and the limit is 2,097,152",
    ),
    "instructions-of-a-slice": (
        {TABLE: "large,32000,32000,65536,"},
        f"estimate {TABLE} --config v5e-mini --slice 16x16 --shard large=none,data+model {STATS}",
        "the limit is 8,388,608; use fewer chips",
    ),
    "weights": (
        {TABLE: "one,1,40000,40000,\ntwo,1,40000,40000,"},
        f"estimate {TABLE} {STATS}",
        "constants segment would take 3,200,000,000 bytes, and the limit is 2,147,483,647; use a",
    ),
    "weights-padded-to-the-lanes": (
        {TABLE: "column,1,1,100000000,"},
        f"estimate {TABLE} --config v1 {STATS}",
        "constants segment would take 25,600,000,000 bytes",
    ),
    "segment": (
        {TABLE: "rows,1024,8,1024,"},
        f"estimate {TABLE} --batch {MAX_BATCH} {STATS}",
        "input segment would take 68,719,476,736 bytes, and the limit is 2,147,483,647; use a",
    ),
    "batch": (
        {TABLE: "small,8,8,8,"},
        f"estimate {TABLE} --batch {MAX_BATCH + 1} {STATS}",
        "a batch is from 1 to 65,536 examples",
    ),
    "copies-of-a-constant": (
        {"joined.onnx": 1 << 15},
        f"compile joined.onnx --config v5e --batch {MAX_BATCH} -o out.tpu",
        "8,589,934,592 bytes, and the limit is 1,073,741,824; use a smaller batch",
    ),
    "rows": (
        {TABLE: "small,8,8,8,\n" * 1_000_000},
        f"estimate {TABLE} {STATS}",
        f"line {MAX_ROWS + 1}: the limit is 16,384 layers; split the table",
    ),
    "events": (
        {"sums.s": ENDLESS_SUMS},
        f"estimate sums.s {STATS}",
        "the timing model's limit is 67,108,864; use a smaller batch, shorter loops",
    ),
    "accesses": (
        {"reads.s": OVERLAPPING_READS},
        "asm reads.s -o out.tpu",
        "the checker's limit is 274,877,906,944; use shorter loops",
    ),
    "array-of-an-estimate": (
        {TABLE: "small,8,8,8,"},
        f"estimate {TABLE} --set array_size=1024 {STATS}",
        "512",
    ),
    "array-of-the-rtl": (
        {},
        "verilog --config v1 --set array_size=512 -o out",
        "the RTL goes up to array_size=256",
    ),
}


def joined_to_a_constant(size):
    helper = onnx.helper
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, width))
        for name, width in (("x", 1), ("y", size + 1))
    )
    constant = onnx.numpy_helper.from_array(np.ones((1, size), np.float32), "ones")
    node = helper.make_node("Concat", ["x", "ones"], ["y"], axis=1)
    graph = helper.make_graph([node], "joined", [x], [y], [constant])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def write(path, content):
    if path.suffix == ".npy":
        np.save(path, np.ones(content, np.int8))
    elif path.suffix == ".onnx":
        onnx.save(joined_to_a_constant(content), path)
    else:
        path.write_text(content)


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


@pytest.mark.parametrize("files, arguments, message", CASES.values(), ids=CASES)
@pytest.mark.slow
def test_refusal(tmp_path, files, arguments, message):
    for name, content in files.items():
        write(tmp_path / name, content)
    done = subprocess.run(
        [sys.executable, "-m", "systolica", *arguments.split()],
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves address space
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert message in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == set(files)
