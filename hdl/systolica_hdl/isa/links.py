"""The parameters of the link protocol that the RTL shares with hosts and models."""

from ..config import Config

RETRY_BITS = 24
MAX_RETRIES = 16
"""A link is dead after this many retries in a row, or as long a silence."""


def link_words(size: int, config: Config) -> int:
    """The link words that carry `size` bytes."""
    return -(-size // config.link_bytes)


def word_cycles(config: Config) -> float:
    """A word's time on the wire."""
    return max(1, config.link_bytes / config.link_bytes_per_cycle)


def retry_cycles(config: Config) -> int:
    """The retransmission timeout that a host sets: ample for a round trip."""
    return round(2 * config.link_latency_cycles + 4 * word_cycles(config)) + 32
