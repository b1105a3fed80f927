"""Convolutions. Images have their channels last, and weights are (outputs, *kernel, inputs).

The groups follow from the shapes: weights with fewer input channels than the image make a grouped
convolution, and with one a depthwise convolution.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import FLOAT32, Builder, Role, Roles, Shape, Tensor, Window, example, require
from ..numerics import formula
from .movement import reshape
from .product import ArrayProduct, Linear


def _shape(window: Window, image: Tensor, weights: Tensor) -> Shape:
    fits = image.rank == weights.rank == window.rank + 2 and weights.shape[1:-1] == window.size
    require(fits and weights.size, f"weights of shape {weights.shape} do not fit {image.shape}")
    groups, rest = divmod(image.shape[-1], weights.shape[-1])
    require(
        groups and not rest and weights.shape[0] % groups == 0,
        f"weights of shape {weights.shape} do not fit {image.shape[-1]} input channels",
    )
    return (image.shape[0], *window.output_shape(image.shape[1:-1]), weights.shape[0])


def _convolve(window: Window, image: np.ndarray, weights: np.ndarray) -> Any:
    depth, total = weights.shape[-1], 0
    groups = image.shape[-1] // depth
    for tap, seen in window.taps(image, padding=0):
        kernel = weights[(slice(None), *tap)].reshape(groups, -1, depth)
        sums = np.einsum("pgi,goi->pgo", seen.reshape(-1, groups, depth), kernel)
        total = total + sums.reshape(*seen.shape[:-1], -1)
    return total


def as_nhwc(shape: Shape) -> Shape:
    """The shape of an image with one spatial axis, as that of one that is a pixel high."""
    return (shape[0], *(1, *shape[1:-1])[-2:], shape[-1])


@dataclass(frozen=True, kw_only=True)
class ArrayConv(ArrayProduct):
    """The convolution of an NHWC image with constant weights. Padding adds nothing."""

    window: Window = Window()

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel maps to one pixel, so that the image is just a matrix."""
        window = self.window
        return window.size == window.stride == (1, 1) and window.before == window.after == (0, 0)

    def shape(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
        require(self.window.rank == 2, "its window does not have two axes")
        require(weights.is_constant, "its weights are not a constant")
        return _shape(self.window, image, weights)

    def evaluate(self, image: np.ndarray, weights: np.ndarray, bias: Any = 0) -> np.ndarray:
        sums = _convolve(self.window, *self.operands(image, weights))
        return formula.requantize(sums + bias, self.requantization)

    def roles(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Roles:
        channels: int | Role = Role.WHOLE
        depth = Role.WHOLE
        if image.shape[3] == weights.shape[3]:
            channels = depth = Role.SUMMED
        elif image.shape[3] == weights.shape[0] and weights.shape[3] == 1:
            channels = 3
        roles: Roles = [(0, Role.WHOLE, Role.WHOLE, channels), (3, Role.WHOLE, Role.WHOLE, depth)]
        grouped = channels == Role.WHOLE  # a part of the outputs would make other groups
        if grouped:
            roles[1] = (Role.WHOLE,) * 4
        return [*roles, (Role.WHOLE if grouped else 3,)] if bias else roles

    def macs(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> int:
        return math.prod(self.shape(image, weights)) * math.prod(weights.shape[1:])


_KERNELS = np.sin(np.arange(6 * 3 * 2 * 5, dtype=FLOAT32)).reshape(6, 3, 2, 5)


@example((1, 7, 6, 5), _KERNELS, window=Window(size=(3, 2), stride=(2, 1), before=(1, 1)))
@example((2, 7, 6, 6), _KERNELS[..., :1], _KERNELS[:, 0, 0, 0], window=Window(size=(3, 2)))
@dataclass(frozen=True, kw_only=True)
class Conv(Linear):
    """The convolution of an image with weights, plus a bias if there is a third input."""

    window: Window

    def shape(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
        shape = _shape(self.window, image, weights)
        require(not bias or bias.size in (1, shape[-1]), "its bias does not fit its weights")
        return shape

    def evaluate(self, image: np.ndarray, weights: np.ndarray, bias: Any = 0) -> np.ndarray:
        return _convolve(self.window, image, weights) + bias

    def decompose(self, builder: Builder, image: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
        op = ArrayConv.of_floats(window=self.window.in_two_dimensions())
        biases = [builder.constant(np.resize(x.stored, weights.shape[0])) for x in bias]
        return self._on_array(builder, op, image, weights.stored, biases)

    def decompose_quantized(
        self, builder: Builder, image: Tensor, weights: Tensor, bias: Tensor | None = None
    ) -> Tensor | None:
        if not (self.quantization and image.quantization and weights.quantization):
            return None
        kernels, biases, arithmetic = self.integer_product(
            builder, image, weights, bias, np.asarray
        )
        op = ArrayConv(window=self.window.in_two_dimensions(), **arithmetic)
        return self._on_array(builder, op, image, kernels, biases)

    def _on_array(
        self, builder: Builder, op: ArrayConv, x: Tensor, kernels: np.ndarray, biases: list[Tensor]
    ) -> Tensor:
        weights = builder.constant(np.ascontiguousarray(kernels).reshape(as_nhwc(kernels.shape)))
        y = builder.add(op, reshape(builder, x, as_nhwc(x.shape)), weights, *biases)
        return reshape(builder, y, (y.shape[0], *y.shape[-1 - self.window.rank :]))
