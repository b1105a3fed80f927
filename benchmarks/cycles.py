"""The public models on the RTL, beside the best Ethos-U with the same multipliers and memory."""

import sys

import numpy as np

import systolica

from .support import print_table, public_model
from .vela import best_ethos

NAMES = ("anomaly", "kws", "resnet8", "vww", "wakeword", "mobilenet_v2", "mnist_lstm", "dtln")


def row(name, config):
    path, inputs, expected = public_model(f"{name}.tflite")
    result = systolica.run(path, inputs, config, backend="verilator")
    np.testing.assert_array_equal(result.output, expected)
    peer = best_ethos(path, config)
    ratio = f"{peer.cycles / result.cycles:.2f}" if not peer.cpu_operators else "partly on a CPU"
    return name, result.cycles, f"{result.utilization:.0%}", peer.core, peer.cycles, ratio


for preset in ("edge-64", "edge-256"):
    header = (f"`{preset}`", "Cycles", "Array busy", "Best Ethos-U", "Its cycles", "÷ ours")
    print_table(header, (row(name, systolica.PRESETS[preset]) for name in sys.argv[1:] or NAMES))
