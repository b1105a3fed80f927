"""Split-K: a long product with few rows and few outputs uses the columns that it would leave idle.

A classifier's last layer may sum thousands of inputs into four outputs. Its time is that of
shifting in a row of weights for each input, and most of each row is empty. So the sum is cut into
parts, whose weights lie side by side. Each part of the input becomes a row of its own and meets the
weights of all parts, which costs nothing while rows are fewer than a tile's height. The wanted sums
lie on the diagonal of the result.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from systolica_hdl.config import Config

from ...ir import INT32, Requantization, Tensor, Window
from .broadcasts import ChannelOp
from .ir import Kernel, MatrixKernel, ReduceOp, VectorKernel, View, constant
from .program import KernelProgram

MIN_SAVED_ROWS = 192
"""Adding up the parts takes two more vector instructions, and a wait for each."""


def split_k(program: KernelProgram) -> KernelProgram:
    products = (kernel for kernel in program.kernels if isinstance(kernel, MatrixKernel))
    uses = Counter(product.weights.tensor for product in products)
    kernels: list[Kernel] = []
    for kernel in program.kernels:
        if (
            isinstance(kernel, MatrixKernel)
            and uses[kernel.weights.tensor] == 1
            and (parts := _part_count(kernel, program.config)) > 1
        ):
            kernels += _split(kernel, parts)
        else:
            kernels.append(kernel)
    return replace(program, kernels=kernels)


def _part_count(product: MatrixKernel, config: Config) -> int:
    image, output = product.image, product.output
    if (
        product.stacked
        or product.requantization.arithmetic
        or (product.window, product.groups) != (Window(), 1)
        or image.shape[:-1] != output.shape[:-1]
        or not (image.dense and output.dense)
    ):
        return 1
    rows, depth = math.prod(image.shape[:-1]), image.shape[-1]
    most = min(config.lanes // output.shape[-1], config.array_size // rows)
    parts = max((n for n in range(2, most + 1) if depth % n == 0), default=1)
    return parts if depth - depth // parts >= MIN_SAVED_ROWS else 1


def _split(product: MatrixKernel, parts: int) -> Iterator[Kernel]:
    *pixels, outputs = product.output.shape
    rows, layer, how = math.prod(pixels), product.layer, product.requantization

    def reshaped(view: View, *shape: int) -> View:
        return replace(View.of(view.tensor, shape), offset=view.offset)

    by_part = product.weights.tensor.stored.reshape(outputs, parts, -1).swapaxes(0, 1)
    bias = np.zeros((parts, outputs), np.int32)
    bias[0] = 0 if product.bias is None else product.bias
    crossed = Tensor(f"{layer}:parts", (1, rows * parts, 1, parts * outputs), INT32)
    yield replace(
        product,
        image=reshaped(product.image, 1, rows * parts, 1, by_part.shape[-1]),
        weights=constant("weights", by_part.reshape(parts * outputs, 1, 1, -1)),
        bias=bias.ravel(),
        requantization=Requantization(),
        output=View.of(crossed),
    )

    sums, block = Tensor(f"{layer}:sums", (rows, outputs), INT32), outputs * INT32.itemsize
    strides = (parts * parts * block, INT32.itemsize, (parts + 1) * block)
    yield VectorKernel(
        layer=layer,
        result=ReduceOp(crossed),
        views={crossed: View(crossed, (rows, outputs, parts), strides)},
        output=View.of(sums),
        reduced=(parts,),
    )

    # All rows lie along the lanes, one after the other.
    multipliers, shifts = (np.resize(term, sums.size) for term in (how.multiplier, how.shift))
    result = how.of(sums, multiplier=int(multipliers[0]), shift=int(shifts[0]))
    if np.ptp(multipliers) or np.ptp(shifts):
        by_channel = {"biases": 0 * shifts, "multipliers": multipliers, "shifts": shifts}
        result = ChannelOp(**vars(result), **by_channel)
    source, output = View.of(sums, (sums.size,)), reshaped(product.output, sums.size)
    yield VectorKernel(layer=layer, result=result, views={sums: source}, output=output)
