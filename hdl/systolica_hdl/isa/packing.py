"""The format of packed weights, which `read_weights` unpacks on their way to the weight FIFO.

A row is cut into *groups* of 8 weights, each of which has a 4-bit *code*. Codes 0 to 8 store the
group as that many bit planes, and so suit small numbers. The others store only the weights that are
not zero, and so suit pruned layers and narrow ones.

A *header* holds the codes of a row or two. It comes before the groups of the *previous* header, so
that the hardware knows every length a cycle early. docs/instruction-set.md has the details.

A stream with `packed_bits` has no headers: that number is the code of every group. It suits int4.
"""

from ..config import Config

GROUP_WEIGHTS = 8
CODE_BITS = 4
SPARSE_CODE = GROUP_WEIGHTS + 1
"""The first code of a sparse group: one with a single weight."""

GROUP_BYTES = (*range(SPARSE_CODE), *range(2, GROUP_WEIGHTS + 1))
"""The stored size of a group, by its code."""


def groups_per_row(config: Config) -> int:
    """A row of fewer than 8 weights is the start of a group."""
    return max(1, config.lanes // GROUP_WEIGHTS)


def header_bytes(config: Config) -> int:
    return max(1, groups_per_row(config) * CODE_BITS // 8)
