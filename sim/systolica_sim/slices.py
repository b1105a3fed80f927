"""What every back end offers for a slice: chips that run together, joined by links."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Link
from systolica_hdl.topology import Topology

from .device import Device, Measurement, Progress


@dataclass(frozen=True, kw_only=True)
class LinkErrors:
    """Errors to inject on the links, at random from `seed`.

    Each word and each status has one bit flipped with probability `corrupt`, and is lost with
    probability `drop`. The links at the `dead` ports, each a chip and its side, carry nothing from
    cycle `dead_from` on.
    """

    corrupt: float = 0.0
    drop: float = 0.0
    dead: tuple[tuple[int, Link], ...] = ()
    dead_from: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (min(self.corrupt, self.drop) >= 0 and self.corrupt + self.drop <= 1):
            raise SystolicaError("the chances of link errors must be from 0 to 1, together too")


class SliceDevice(ABC):
    """The chips of a slice on one back end. Load, write and read each of `chips`, and `run` them
    together. Use it in a `with` block."""

    chips: Sequence[Device]
    retries = 0
    """How many retransmissions the last run needed."""

    def __init__(self, config: Config, topology: Topology) -> None:
        require_links(config)
        self.config, self.topology = config, topology

    @property
    def name(self) -> str:
        return self.chips[0].name

    @abstractmethod
    def run(self, progress: Progress | None = None) -> Sequence[Measurement | None]:
        """Start all chips in one cycle, and run each to its `halt`. `progress` follows chip 0."""

    def close(self) -> None:
        for chip in self.chips:
            chip.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def require_links(config: Config) -> None:
    if not config.links:
        raise SystolicaError("the chips of a slice need links; set links=true")
