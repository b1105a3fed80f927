"""Packing weights into fewer bytes, in the format of `systolica_hdl/isa/packing.py`."""

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa.packing import (
    CODE_BITS,
    GROUP_BYTES,
    GROUP_WEIGHTS,
    SPARSE_CODE,
    groups_per_row,
    header_bytes,
)

from ..loops import round_up

_LENGTHS = np.array(GROUP_BYTES)
_BIT_LENGTHS = np.array([magnitude.bit_length() for magnitude in range(128)], np.uint8)


def centred(weights: np.ndarray, zero_point: int) -> tuple[np.ndarray, int]:
    """The same int8 or uint8 `weights` as int8, with a zero point that is as near 0 as it can be.

    The small weights are then the small bytes, which pack.
    """
    centre = min(max(zero_point, int(weights.max()) - 127), int(weights.min()) + 128)
    return (weights.astype(np.int16) - centre).astype(np.int8), zero_point - centre


def _groups(rows: np.ndarray, config: Config) -> np.ndarray:
    padding = groups_per_row(config) * GROUP_WEIGHTS - config.lanes
    return np.pad(rows, ((0, 0), (0, padding))).reshape(-1, GROUP_WEIGHTS)


def _codes(groups: np.ndarray) -> np.ndarray:
    """The code that stores each group in the fewest bytes."""
    by_weight = np.ascontiguousarray(groups.T)  # numpy is slow to reduce short rows
    count = (by_weight != 0).sum(axis=0, dtype=np.uint8)
    magnitudes = np.bitwise_or.reduce(by_weight ^ by_weight >> 7)
    bits = (_BIT_LENGTHS[magnitudes] + 1) * (count > 0)
    return np.where(count + 1 < bits, SPARSE_CODE - 1 + count, bits)


def packed_share(rows: np.ndarray, config: Config) -> float:
    """The size of some int8 `rows` of weights when packed, as a share of their plain size."""
    codes = _codes(_groups(rows, config))
    return float(_LENGTHS[codes].sum() + len(codes) * CODE_BITS / 8) / rows.size


def pack_evenly(rows: np.ndarray, bits: int, config: Config) -> np.ndarray:
    """Some int8 `rows` of weights that all fit in so many `bits`, as a stream with no headers."""
    stored = _groups(rows, config).view(np.uint8).ravel()
    planes = (np.packbits(stored & 1 << bit, bitorder="little") for bit in (7, *range(bits - 1)))
    return np.stack(list(planes), axis=1).ravel()


def pack(rows: np.ndarray, config: Config) -> np.ndarray:
    """Some int8 `rows` of L weights as packed rows of L bytes."""
    header, groups = header_bytes(config), _groups(rows, config)
    groups = np.pad(groups, ((0, -len(groups) % (2 * header)), (0, 0)))
    codes, stored = _codes(groups), groups.view(np.uint8)

    # Each group as 8 bytes, of which its code says how many are kept.
    bits = np.unpackbits(stored, bitorder="little").reshape(-1, GROUP_WEIGHTS, 8)
    planes = np.packbits(bits.swapaxes(1, 2).ravel(), bitorder="little").reshape(stored.shape)
    whole = np.roll(planes, 1, axis=1)  # the sign bits come first
    is_sparse = codes >= SPARSE_CODE
    sparse = stored[is_sparse]
    zeros_last = np.take_along_axis(sparse, np.argsort(sparse == 0, kind="stable"), axis=1)
    marks = np.packbits(sparse != 0, axis=1, bitorder="little")
    whole[is_sparse] = np.hstack([marks, zeros_last[:, :-1]])
    kept = _LENGTHS[codes, None] > np.arange(GROUP_WEIGHTS)

    headers = (codes[::2] | codes[1::2] << CODE_BITS).astype(np.uint8).reshape(-1, header)
    following = np.pad(headers[1:], ((0, 1), (0, 0)))
    blocks = np.hstack([following, whole.reshape(len(headers), -1)])
    in_stream = np.hstack([np.ones_like(following, bool), kept.reshape(len(headers), -1)])
    stream = np.concatenate([headers[0], blocks[in_stream]])
    size = max(len(stream.tobytes().rstrip(b"\0")), 1)  # what a stream lacks counts as zeros
    return np.pad(stream[:size], (0, round_up(size, config.lanes) - size)).reshape(-1, config.lanes)
