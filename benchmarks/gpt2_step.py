"""One training step of GPT-2 on slices of `v5e-full`, estimated. It draws docs/gpt2-step.png.

The timing model cannot follow 256 such programs, so a step is put together from its estimates of
the parts: one chip's forward and backward pass, its share of the update, and the exchange of each
bucket. A smaller model on 2x2, which it can follow, shows the error of that sum.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import systolica
from systolica.importers import import_trainable
from systolica.training.compiling import compile_step
from systolica.training.optimizers import Optimizer
from systolica_hdl.topology import SHAPES, Topology
from tests.support.needs import ROOT

from .support import print_table
from .training import Block

CHIP = systolica.PRESETS["v5e-full"]
SEQUENCES_PER_CHIP = 2
GPT2 = {"layers": 12, "width": 768, "heads": 12, "tokens": 1024, "vocabulary": 50257}
SMALL = {"layers": 2, "width": 384, "heads": 6, "tokens": 128, "vocabulary": 4096}
SAMPLED_BYTES = (2 << 20, 4 << 20)
"""An exchange is estimated at these sizes, and its time grows in proportion beyond them. Below
them, latency hides the links' rate on the largest slice."""


class Decoder(nn.Module):
    """GPT-2's shape, with random weights and tied embeddings."""

    def __init__(self, layers, width, heads, tokens, vocabulary):
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.places = nn.Parameter(torch.randn(tokens, width))
        blocks = (Block(width, heads) for _ in range(layers))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width))

    def forward(self, x):
        return self.layers(self.words(x) + self.places) @ self.words.weight.T


def export(sizes, path):
    how = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "do_constant_folding": False}
    example = torch.zeros((2, sizes["tokens"]), dtype=torch.long)
    torch.onnx.export(Decoder(**sizes).eval(), (example,), path, dynamo=False, **how)


def step(path, topology):
    batch = SEQUENCES_PER_CHIP * topology.chips
    network, optimizer = import_trainable(path, {}, ()), Optimizer.named("adamw", 0, None)
    return compile_step(network, CHIP, systolica.Mesh.of(topology), batch, optimizer)


def exchange_cycles(topology, bucket_bytes):
    """Gathering a bucket's weights and scattering its gradients' sums is one all-reduce."""
    if topology.chips == 1:
        return 0
    programs = (
        systolica.collective("all_reduce", [size // 4], np.float32, CHIP, slice=topology)
        for size in SAMPLED_BYTES
    )
    slope, start = np.polyfit(SAMPLED_BYTES, [systolica.estimate(p).cycles for p in programs], 1)
    return sum(start + slope * size for size in bucket_bytes)


def from_parts(path, topologies):
    """For each slice, a step's cycles of computing and of exchanging."""
    alone = step(path, Topology())
    result = systolica.estimate(alone.program)
    update = sum(layer.cycles for layer in result.layers if layer.operator == "ADAMW")
    bucket_bytes = [4 * bucket.shard for bucket in alone.plan.buckets]
    for topology in topologies:
        computing = result.batch_cycles - update + update / topology.chips
        yield computing, exchange_cycles(topology, bucket_bytes)


def draw(slices, computing, exchanging):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    names = list(map(str, slices))
    left.bar(names, computing, label="computing")
    bars = left.bar(names, exchanging, bottom=computing, label="links")
    left.bar_label(bars, [f"{share:.0%}" for share in exchanging / (computing + exchanging)])
    left.set(title="One step, and the links' share", ylabel="ms, estimated", xlabel="slice")
    left.set_ylim(top=1.1 * max(computing + exchanging))
    left.legend(frameon=False, ncols=2, loc="upper right")
    tokens = np.array([each.chips for each in slices]) * SEQUENCES_PER_CHIP * GPT2["tokens"]
    right.plot(names, 1e3 * tokens / (computing + exchanging), "o-", label="estimate")
    right.plot(names, 1e3 * tokens / computing[0], "--", color="grey", label="one chip's, each")
    right.set(title="Tokens a second", yscale="log", xlabel="slice")
    right.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "gpt2-step.png", dpi=100)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        export(SMALL, path := Path(folder, "model.onnx"))
        (parts,) = from_parts(path, [square := Topology((2, 2))])
        error = sum(parts) / systolica.estimate(step(path, square).program).batch_cycles - 1
        print(f"For a small model on 2x2, the parts' sum is {error:+.1%} from the whole.\n")
        export(GPT2, path)
        slices = list(map(Topology, SHAPES))
        computing, exchanging = np.transpose([*from_parts(path, slices)]) / CHIP.clock_mhz / 1e3
    rows = (
        (each, f"{own + links:.1f}", f"{links / (own + links):.0%}")
        for each, own, links in zip(slices, computing, exchanging, strict=True)
    )
    print_table(("Slice", "A step, ms", "In the links"), rows)
    draw(slices, computing, exchanging)
