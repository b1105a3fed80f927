"""One direction of a link between two chips. `wires.h` follows the same rules, cycle for cycle.

1. A token bucket limits the bandwidth: it gains the rate in bytes every cycle, and a word spends
   its payload's bytes. Sequence numbers, checksums and statuses are taken to cost none.
2. A word arrives `latency_cycles` after its last byte has left, and a status that long after it.
3. With errors, each word and each status may be lost, or have one bit flipped.
"""

from collections import deque
from typing import NamedTuple

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Link
from systolica_hdl.isa.geometry import ceil_div
from systolica_hdl.links.port import link_pins
from systolica_hdl.topology import Topology

from ..slices import LinkErrors
from .memory import RATE_UNITS, xorshift32

CHANCE_UNITS = 1 << 16
NEVER = 1 << 62


class WireSettings(NamedTuple):
    """One wire's parameters, in the order of the struct in `wires.h`.

    It leads from port `link` of chip `sender` to chip `receiver`. A word's `cost` and the `rate`
    per cycle are in `RATE_UNITS` of a byte, and the probabilities `corrupt` and `drop` in
    `CHANCE_UNITS`.
    """

    sender: int
    link: int
    receiver: int
    cost: int
    rate: int
    latency_cycles: int
    packet_bits: int
    status_bits: int
    corrupt: int
    drop: int
    seed: int
    dead_from: int


def wire_settings(config: Config, topology: Topology, errors: LinkErrors) -> list[WireSettings]:
    """The settings of each wire of a slice."""
    pins, ports = link_pins(config).members, {(chip, link) for chip, link, _ in topology.wires}
    for chip, link in set(errors.dead) - ports:
        raise SystolicaError(f"chip {chip} has no {Link(link).name.lower()} link to break")
    return [
        WireSettings(
            chip,
            link,
            to,
            cost=config.link_bytes * RATE_UNITS,
            rate=round(config.link_bytes_per_cycle * RATE_UNITS),
            latency_cycles=config.link_latency_cycles,
            packet_bits=pins["tx"].signature.members["payload"].shape,
            status_bits=pins["tx_status"].shape,
            corrupt=round(errors.corrupt * CHANCE_UNITS),
            drop=round(errors.drop * CHANCE_UNITS),
            seed=(errors.seed * 4096 + k + 1) * 0x9E3779B1 % (1 << 32) or 1,
            dead_from=errors.dead_from
            if {(chip, link), (to, link.opposite)} & set(errors.dead)
            else NEVER,
        )
        for k, (chip, link, to) in enumerate(topology.wires)
    ]


class Wire:
    def __init__(self, settings: WireSettings) -> None:
        self.settings, self._random = settings, settings.seed
        self._now = self._credit = 0
        self._words: deque[tuple[int, int]] = deque()
        self._statuses = deque([0] * settings.latency_cycles)

    def cycle(self, word: int | None, status: int) -> tuple[bool, int | None, int]:
        """Whether a word can be sent in this cycle, and the word and the status that arrive."""
        settings = self.settings
        self._credit = min(self._credit + settings.rate, settings.cost + settings.rate - 1)
        ready = self._credit >= settings.cost
        if ready and word is not None:
            self._credit -= settings.cost
            if (word := self._with_errors(word, settings.packet_bits)) is not None:
                self._words.append(
                    (
                        self._now
                        + settings.latency_cycles
                        + ceil_div(settings.cost, settings.rate),
                        word,
                    )
                )
        self._statuses.append(self._with_errors(status, settings.status_bits) or 0)
        due = self._words and self._words[0][0] <= self._now
        self._now += 1
        return ready, self._words.popleft()[1] if due else None, self._statuses.popleft()

    def _with_errors(self, value: int, bits: int) -> int | None:
        """`value` as it arrives: intact, with one of its `bits` flipped, or None if it is lost."""
        settings = self.settings
        self._random = xorshift32(self._random)
        place, chance = divmod(self._random, CHANCE_UNITS)
        if chance < settings.drop or self._now >= settings.dead_from:
            return None
        return value ^ 1 << place % bits if chance < settings.drop + settings.corrupt else value
