"""The sums of a bfloat16 product, added in exactly the array's order.

Float addition is not associative, so a matrix library cannot compute them. Each tile's products
are added row by row, as they are down a column of the array, and then tile by tile, as the
accumulators do.
"""

import numpy as np

from systolica_hdl.isa.geometry import ceil_div

from . import floats
from .memory import blocks

_LEAST_SAFE_PRODUCT = 2.0**-110
"""A bfloat16 has 8 significant bits, so a product at least this large is a multiple of 2^-126, the
least normal float32. A rounded sum of such multiples is one too, and so is never subnormal."""


def _least_magnitude(values: np.ndarray) -> float:
    """The least magnitude among the values that are not zero; or NaN, if any is not finite."""
    magnitudes = np.abs(values)
    if not np.isfinite(magnitudes.max()):
        return np.nan
    return float(magnitudes.min(where=magnitudes > 0, initial=np.inf))


class FloatWeights:
    """A product's weights, by lane group, kernel position, weight row and column."""

    def __init__(self, values: np.ndarray, array_size: int) -> None:
        self._values, self._array_size = values, array_size
        self._least = _least_magnitude(values)
        # A layer that is narrower than the array has zeros in its last columns.
        self._used_columns = 1 + int(
            np.flatnonzero((values != 0).any(axis=(0, 1, 2))).max(initial=0)
        )

    def accumulate(self, totals: np.ndarray, a: np.ndarray, unpadded: np.ndarray) -> np.ndarray:
        """`totals`, by group, pixel and column, plus the products of `a` and these weights.

        `a` has the axes group, pixel, kernel position, weight row and column; the first and the
        last may be broadcast. Where `unpadded` is false, `a` is 0 and the product is +0.
        """
        least_product = _least_magnitude(a) * self._least
        if np.isnan(least_product):  # then a column of zeros can give NaN too
            return self._add_tiles(totals, a, self._values, unpadded)
        used = np.s_[..., : self._used_columns]
        # Operands are ordinary if no product or sum in a tile can be subnormal. Then numpy's own
        # arithmetic is the chip's, and several times as fast as flushing each result. A tile's sum
        # starts at +0 and is never -0, so a product with padding changes nothing.
        is_ordinary = least_product >= _LEAST_SAFE_PRODUCT
        results = floats.add(totals, np.zeros_like(totals))  # all that a column of zeros does
        results[used] = self._add_tiles(
            totals[used], a[used], self._values[used], None if is_ordinary else unpadded[used]
        )
        return results

    def _add_tiles(
        self, totals: np.ndarray, a: np.ndarray, w: np.ndarray, unpadded: np.ndarray | None
    ) -> np.ndarray:
        """Add each tile's sums in order. `unpadded` is None for ordinary operands."""
        size, (_, positions, depth, _) = self._array_size, w.shape
        for position in range(positions):
            for (tiles,) in blocks([ceil_div(depth, size)], totals.size):
                rows = np.s_[..., position, tiles.start * size : tiles.stop * size, :]
                if unpadded is None:
                    sums = _ordinary_tile_sums(a[rows], w[rows], size)
                else:
                    sums = _flushed_tile_sums(a[rows], w[rows], unpadded[rows], size)
                for tile_sums in sums:
                    totals = floats.add(totals, tile_sums)
        return totals


def _by_row(a: np.ndarray, w: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`a` and `w` with the axes weight row, group, pixel and column, and a sum of +0 for each tile
    of `size` rows. `[row::size]` then selects the same row of every tile."""
    a, w = np.moveaxis(a, 2, 0), np.moveaxis(w, 1, 0)[:, :, None]
    depth, *shape = np.broadcast_shapes(a.shape, w.shape)
    return a, w, np.zeros((ceil_div(depth, size), *shape), np.float32)


def _ordinary_tile_sums(a: np.ndarray, w: np.ndarray, size: int) -> np.ndarray:
    a, w, sums = _by_row(a, w, size)
    products = np.empty_like(sums)
    with np.errstate(all="ignore"):
        for row in range(min(size, len(w))):
            tiles = len(w[row::size])  # a short last tile lacks the lower rows
            sums[:tiles] += np.multiply(a[row::size], w[row::size], out=products[:tiles])
    return sums


def _flushed_tile_sums(a: np.ndarray, w: np.ndarray, unpadded: np.ndarray, size: int) -> np.ndarray:
    a, w, sums = _by_row(a, w, size)
    unpadded = np.moveaxis(unpadded, 2, 0)
    for row in range(min(size, len(w) + 1)):
        products = floats.multiply(a[row::size], w[row::size])
        if not unpadded[row::size].all():
            products = np.where(unpadded[row::size], products, np.float32(0))
        tiles = len(products)
        sums[:tiles] = floats.add(sums[:tiles], products)
        sums[tiles:] += 0  # the rows below a short tile add +0, which turns -0 into +0
    return sums
