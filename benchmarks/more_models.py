"""The large public models, on the golden model against the runtime that each names.

Each gets one random input. Its last product is compared too, as later layers can hide errors.
"""

import sys

import numpy as np

from tests.support.more_models import compare
from tests.support.needs import MODELS

from .support import print_table, timed

POSENET_ENDS = ["float_heatmaps", "float_short_offsets", "float_mid_offsets"]
CASES = {
    "posenet": ("edge-256", POSENET_ENDS),
    "deeplab_uint8": ("v5e-mini", None),
    "movenet": ("v5e-mini", None),
}
inexact = []


def row(name):
    config, ends = CASES[name]
    if not (path := MODELS / "more" / f"{name}.tflite").exists():
        sys.exit(f"{path} is missing; run `make models`")
    (program, pairs), seconds = timed(compare, path, config, 1, ends=ends)
    wrong = sum(int(np.count_nonzero(found != expected)) for found, expected in pairs)
    inexact.extend([name] if wrong else [])
    elements = sum(expected.size for _, expected in pairs)
    return name, config, program.runtime.value, elements, wrong, f"{seconds:.0f}"


header = ["Model", "Preset", "Runtime", "Elements", "Different", "Seconds"]
print_table(header, map(row, sys.argv[1:] or CASES))
sys.exit(f"not exact: {', '.join(inexact)}" if inexact else 0)
