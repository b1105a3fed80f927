"""The golden model of the weight unpacker. `systolica_hdl/isa/packing.py` has the format."""

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa.geometry import ceil_div
from systolica_hdl.isa.packing import (
    GROUP_BYTES,
    GROUP_WEIGHTS,
    SPARSE_CODE,
    groups_per_row,
    header_bytes,
)

_LENGTHS = np.array(GROUP_BYTES)
_PLACES = np.arange(GROUP_WEIGHTS)


def unpack(stream: np.ndarray, rows: int, config: Config) -> np.ndarray:
    """The first `rows` rows of bytes that a packed `stream` holds."""
    header, groups = header_bytes(config), rows * groups_per_row(config)
    # Zeros follow the stream. A header among them describes only zeros, so a few are enough.
    padded = np.concatenate([stream, np.zeros(header * (3 + 4 * GROUP_WEIGHTS), np.uint8)])
    headers = np.array(_find_headers(padded, len(stream), ceil_div(groups, 2 * header), header))
    described = padded[headers[:-1, None] + np.arange(header)]
    codes = np.stack([described & 15, described >> 4], axis=-1).reshape(len(described), -1)
    lengths = _LENGTHS[codes]
    starts = headers[1:, None] + header + lengths.cumsum(axis=1) - lengths
    codes, starts = codes.ravel()[:groups], starts.ravel()[:groups]

    weights = np.zeros((groups, GROUP_WEIGHTS), np.uint8)
    weights[: len(codes)] = _expand(codes, padded[starts[:, None] + _PLACES])
    return weights.reshape(rows, -1)[:, : config.lanes]


def _find_headers(padded: np.ndarray, size: int, count: int, header: int) -> list[int]:
    """Where each of up to `count` headers lies in a stream of `size` bytes, and the one after."""
    ends = [0, *np.cumsum(_LENGTHS[padded & 15] + _LENGTHS[padded >> 4]).tolist()]
    places = [0, header]
    while len(places) <= count and places[-1] < size:  # groups past the end are all zeros
        described = places[-2]
        places.append(places[-1] + header + ends[described + header] - ends[described])
    return places


def _expand(codes: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Each group's 8 weights, from its code and the 8 bytes that begin with its own."""
    is_own = _LENGTHS[codes, None] > _PLACES
    stored = np.where(is_own, stored, np.uint8(0))
    first = stored[:, :1]
    planes = np.hstack([np.where(is_own[:, 1:], stored[:, 1:], first), first])
    bits = np.unpackbits(planes, bitorder="little").reshape(-1, 8, GROUP_WEIGHTS)
    weights = np.packbits(bits.swapaxes(1, 2).ravel(), bitorder="little").reshape(stored.shape)

    sparse = codes >= SPARSE_CODE
    marks = np.unpackbits(first[sparse], axis=1, bitorder="little")
    kept = np.pad(stored[sparse], ((0, 0), (0, 1)))  # an eighth weight is never stored
    weights[sparse] = marks * np.take_along_axis(kept, marks.cumsum(axis=1, dtype=int), axis=1)
    return weights
