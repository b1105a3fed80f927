"""The demo's model and data: a 64-16-10 network that reads handwritten digits.

README.md in this folder credits the data, and `train.py` makes the stored network.
"""

from importlib.resources import files

import numpy as np

from systolica_hdl.isa import Rounding

from ..ir import INT8, Builder, Graph, IOTensor, Quantization, Requantization, Tensor
from ..ops.matmul import ArrayMatMul
from ..ops.movement import Reshape

INK = 16  # a pixel counts the dark ones among 4×4 of a scan
TRAINING_IMAGES = 1437  # the first 80% of the file; the rest are held out
LAYERS = ("hidden", "scores")
SHIFT = 31


def load(name: str) -> dict[str, np.ndarray]:
    with (files(__name__) / name).open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def held_out_digits() -> tuple[np.ndarray, np.ndarray]:
    """The 360 images that the network was not trained on, and their digits.

    The images are int8, 8×8, from 0 (paper) to 16 (ink), and are the graph's input as they are.
    """
    digits = load("digits.npz")
    return digits["images"][TRAINING_IMAGES:], digits["labels"][TRAINING_IMAGES:]


def digits_graph() -> Graph:
    """One 1×8×8 image in, and ten int8 scores out: the largest is the digit."""
    stored, builder, image = load("network.npz"), Builder(), Tensor("image", (1, 8, 8), INT8)
    builder.begin("flatten", "RESHAPE")
    x, zero = builder.add(Reshape((1, 64)), image), 0
    for name in LAYERS:
        builder.begin(name, "FULLY_CONNECTED")
        output_zero = int(stored[f"{name}_zero"])
        # The hidden layer's zero point is −128, so the clamp is also its ReLU.
        requantization = Requantization(
            multiplier=int(stored[f"{name}_multiplier"]),
            shift=SHIFT,
            rounding=Rounding.DOUBLE,
            offset=output_zero,
            low=-128,
            high=127,
        )
        op = ArrayMatMul(input_zero=zero, requantization=requantization, element=INT8)
        weights, bias = map(builder.constant, (stored[f"{name}_weights"].T, stored[f"{name}_bias"]))
        x, zero = builder.add(op, x, weights, bias), output_zero
    return builder.graph(
        [IOTensor("image", image, INT8, Quantization(INT8, 1 / INK))],
        [IOTensor("scores", x, INT8, Quantization(INT8, float(stored["scores_scale"]), zero))],
    )
