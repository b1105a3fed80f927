"""Where a max pool finds its maxima."""

import math
from dataclasses import dataclass

import numpy as np

from ..ir import FLOAT32, INT32, Builder, Operator, Sensitivity, Shape, Tensor, Window, example
from .conv import unfold
from .elementwise import ADD, EQUAL, MUL, Cast
from .movement import reshape
from .reduce import ArgMax, ReduceSum
from .window_reduce import pooled_shape


@example(
    (2, 5, 4, 3), window=Window(size=(3, 2), stride=(2, 1), before=(1, 0)), steps=(60, 4, 1, 20)
)
@dataclass(frozen=True)
class MaxPoolIndices(Operator):
    """The index of the first largest element of each window. An element's index is the sum of its
    coordinates in the image, each times its axis's entry in `steps`."""

    window: Window
    steps: Shape
    sensitivity = Sensitivity.DECIDES

    def shape(self, image: Tensor) -> Shape:
        return pooled_shape(self.window, image)

    def dtype(self, image: Tensor) -> np.dtype:
        return INT32

    def evaluate(self, image: np.ndarray) -> np.ndarray:
        indices = np.tensordot(self.steps, np.indices(image.shape), 1)
        values, places = (
            np.stack([seen for _, seen in self.window.taps(x.astype(float), -math.inf)])
            for x in (image, indices)
        )
        return np.take_along_axis(places, values.argmax(0, keepdims=True), 0)[0]

    def decompose(self, builder: Builder, image: Tensor) -> Tensor:
        window, shape, x = self.window, self.shape(image), builder.add(Cast(FLOAT32), image)
        for axis in reversed(range(window.rank)):
            x = unfold(builder, x, window, axis, padding=-math.inf)
        taps, steps = math.prod(window.size), np.array(self.steps)
        x = reshape(builder, x, (math.prod(shape[:-1]), taps, shape[-1]))

        def sums(steps: np.ndarray, box: Shape, start: int = 0) -> np.ndarray:
            return (np.tensordot(steps, np.indices(box), 1) + start).astype(INT32)

        numbers = builder.constant(np.arange(taps)[:, None], INT32)
        wins = builder.add(Cast(INT32), builder.add(EQUAL, builder.add(ArgMax(1), x), numbers))
        within = builder.constant(sums(steps[1:-1] * window.dilation, window.size).reshape(-1, 1))
        y = reshape(builder, builder.add(ReduceSum((1,)), builder.add(MUL, wins, within)), shape)
        # Two small constants add up to the index of each window's first tap.
        start = -int(steps[1:-1] @ window.before)
        pixels = sums(steps * (1, *window.stride, 1), (*shape[:-1], 1), start)
        y = builder.add(ADD, y, builder.constant(pixels))
        return builder.add(ADD, y, builder.constant(sums(steps[-1:], shape[-1:])))
