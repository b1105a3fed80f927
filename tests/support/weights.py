"""Weights that need every code of the packed format."""

import numpy as np


def varied_weights(rng, shape):
    """int8 weights. Each run of 8 has a number of bits, and a share of zeros, of its own."""
    groups = (-(-np.prod(shape) // 8), 1)
    values = rng.integers(-128, 128, (groups[0], 8)) >> rng.choice([0, 0, 0, *range(8)], groups)
    kept = rng.random(values.shape) < rng.choice([0, 0.2, 0.4, 0.7, 1, 1], groups)
    return (values * kept).astype(np.int8).ravel()[: np.prod(shape)].reshape(shape)
