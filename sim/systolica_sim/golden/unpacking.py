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
_SPREAD = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view("<u8")
"""Each byte as a bit plane: 8 bytes that each hold one of its bits."""


def unpack(stream: np.ndarray, rows: int, config: Config, bits: int = 0) -> np.ndarray:
    """The first `rows` rows of bytes in a packed `stream`. With `bits` it has no headers."""
    header, groups = header_bytes(config), rows * groups_per_row(config)
    if bits:
        stored = np.zeros(groups * bits, np.uint8)
        stored[: len(stream)] = stream[: len(stored)]
        return _from_planes(stored.reshape(groups, bits)).reshape(rows, -1)[:, : config.lanes]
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


def _from_planes(planes: np.ndarray) -> np.ndarray:
    """Each group's 8 weights, from its plane of signs and then those of its low bits."""
    signs, *low_bits = planes.T
    weights = (_SPREAD * np.uint64(0xFF << len(low_bits) & 0xFF)).take(signs)
    for bit, plane in enumerate(low_bits):
        weights |= (_SPREAD << np.uint64(bit)).take(plane)
    return weights.view(np.uint8).reshape(-1, GROUP_WEIGHTS)


def _expand(codes: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Each group's 8 weights, from its code and the 8 bytes that begin with its own."""
    is_own = _LENGTHS[codes, None] > _PLACES
    stored = np.where(is_own, stored, np.uint8(0))
    first = stored[:, :1]
    weights = _from_planes(np.where(is_own, stored, first))

    sparse = codes >= SPARSE_CODE
    marks = np.unpackbits(first[sparse], axis=1, bitorder="little")
    kept = np.pad(stored[sparse], ((0, 0), (0, 1)))  # an eighth weight is never stored
    weights[sparse] = marks * np.take_along_axis(kept, marks.cumsum(axis=1, dtype=int), axis=1)
    return weights
