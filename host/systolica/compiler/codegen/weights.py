"""The form in which a product's constant weights are stored: plain, or packed where that pays."""

from typing import Any, NamedTuple

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.isa.latency import UNPACK_START_CYCLES

from ...ir import is_float
from .. import timing
from ..kernels.ir import View, constant, plane_count
from ..kernels.mappings import Mapping
from ..loops import MAX_COUNT, ceil_div, split
from ..memory.constants import block_layout, weight_planes
from ..memory.packing import centred, pack, packed_share

SAMPLED_GROUPS = 8
"""The lane groups of a layer from which its packed size is estimated."""
MAX_FILTER_ROWS = 256
"""A longer depthwise filter is mostly the gaps of a dilation, which its K tiles leave out."""
MOST_PACKED_SHARE = 0.97
"""A smaller gain is lost again to the operand word that packed weights add to the code."""


class StoredWeights(NamedTuple):
    """A plane of a K tile's weights as a constant, and the fields that say how to read it."""

    view: View
    fields: dict[str, Any]


def weight_share(mapping: Mapping, config: Config, follows_packed: bool) -> float:
    """The packed size of a mapping's weights over their plain size, or 1 if they stay plain.

    Packing must save more time than the unpacker's latency. Weight fetch also drains whenever it
    changes between plain and packed rows, so unless the product `follows_packed` weights, two such
    changes must be paid for too.
    """
    kernel, lanes, tensor = mapping.kernel, config.lanes, mapping.kernel.weights.tensor
    if not config.packed_weights or kernel.stacked or kernel.shared_weights or mapping.paired:
        return 1
    if is_float(tensor.dtype) or plane_count(tensor.dtype) > 1 or kernel.has_placeholder_weights:
        return 1
    outputs, *window, _ = map(range, kernel.weights.shape)
    if mapping.filtered and mapping.pattern(kernel.window.size, 1).depth > MAX_FILTER_ROWS:
        return 1
    groups = split(outputs, lanes)
    sample = [
        mapping.weight_rows(group, window, mapping.input_channels(group), lanes)
        for group in groups[:: ceil_div(len(groups), SAMPLED_GROUPS)]
    ]
    share = np.mean([packed_share(centred(rows, kernel.weight_zero)[0], config) for rows in sample])
    rows = len(sample[0]) * len(groups)
    plain = timing.weight_cycles(rows, 1, config)
    blocks = len(groups) * block_layout(kernel, config).size(lanes) / timing.port_rate(config)
    saved = min((1 - share) * plain, plain + blocks - rows)  # the array takes only a row a cycle
    spent = UNPACK_START_CYCLES + (0 if follows_packed else 2 * timing.memory_latency(config))
    return float(share) if saved > spent and share < MOST_PACKED_SHARE else 1


def plain_weights(rows: np.ndarray, pitch: int) -> list[StoredWeights]:
    """Each plane of some rows of weights, with `pitch` bytes from one row to the next."""
    return [StoredWeights(constant("weights", plane), {}) for plane in weight_planes(rows, pitch)]


def packed_weights(
    rows: np.ndarray, zero_point: int, pitch: int, config: Config, most_rows: int
) -> list[StoredWeights]:
    """As `plain_weights`, for a single plane, but packed if that takes at most `most_rows`."""
    weights, zero_point = centred(rows, zero_point)
    packed = pack(weights, config)
    if len(packed) > min(most_rows, MAX_COUNT):
        return plain_weights(rows, pitch)
    fields = {
        "packed": True,
        "packed_rows": len(packed),
        "unsigned": False,
        "zero_point": zero_point,
    }
    return [StoredWeights(view, fields) for view, _ in plain_weights(packed, pitch)]
