"""The demo's model and data: a 64-16-10 network that reads handwritten digits.

README.md in this folder credits the data, and `train.py` makes the stored network.
"""

from importlib.resources import files

import numpy as np

from systolica.graph import Conv, Graph, Node, Port, Requantization, Reshape, Tensor
from systolica_hdl.isa import Rounding

INK = 16  # a pixel counts the dark ones among 4×4 of a scan
TRAINING_IMAGES = 1437  # the first 80% of the file; the rest are held out
LAYERS = ("hidden", "scores")
SHIFT = 31

_INT8 = np.dtype(np.int8)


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
    stored = load("network.npz")
    image, x = Tensor("image", (1, 8, 8), _INT8), Tensor("flatten", (1, 64), _INT8)
    nodes: list[Node] = [Reshape(layer="flatten", inputs=(image,), output=x)]
    zero = 0
    for name in LAYERS:
        weights, output_zero = stored[f"{name}_weights"], int(stored[f"{name}_zero"])
        y = Tensor(name, (1, len(weights)), _INT8)
        # The hidden layer's zero point is −128, so the clamp is also its ReLU.
        requantization = Requantization(
            multiplier=int(stored[f"{name}_multiplier"]),
            shift=SHIFT,
            rounding=Rounding.DOUBLE,
            offset=output_zero,
            low=-128,
            high=127,
        )
        nodes.append(
            Conv(
                layer=name,
                inputs=(x,),
                output=y,
                weights=weights[:, None, None, :],
                bias=stored[f"{name}_bias"],
                input_zero=zero,
                requantization=requantization,
            )
        )
        x, zero = y, output_zero
    scale = float(stored["scores_scale"])
    return Graph(
        inputs=(Port(name="image", tensor=image, dtype=_INT8, scale=1 / INK),),
        outputs=(Port(name="scores", tensor=x, dtype=_INT8, scale=scale, zero_point=zero),),
        nodes=tuple(nodes),
        layers={"flatten": "RESHAPE"} | dict.fromkeys(LAYERS, "FULLY_CONNECTED"),
    )
