"""The golden model of a slice: each chip runs until it must wait for a neighbour."""

from collections import defaultdict

from systolica_hdl.config import Config
from systolica_hdl.topology import Topology

from ..device import ChipFault, Hang, Progress
from ..slices import SliceDevice
from .device import Golden, LinkBuffers


class GoldenSlice(SliceDevice):
    """Its links hold any number of words, so only the checker finds a deadlock on a full one."""

    chips: list[Golden]

    def __init__(self, config: Config, topology: Topology) -> None:
        super().__init__(config, topology)
        self.chips = [Golden(config, seed=chip) for chip in range(topology.chips)]

    def run(self, progress: Progress | None = None) -> list[None]:
        ports: dict[int, LinkBuffers] = defaultdict(lambda: LinkBuffers({}, {}))
        for chip, link, neighbour in self.topology.wires:
            ports[chip].sent[link] = ports[neighbour].arriving[link.opposite] = bytearray()
        running = {
            k: chip.execute(None if k else progress, ports[k]) for k, chip in enumerate(self.chips)
        }
        waits: dict[int, tuple[int, str]] = {}
        while running:
            before, waits = waits, {}
            for k, coroutine in list(running.items()):
                try:
                    waits[k] = next(coroutine)
                except StopIteration:
                    del running[k]
                except ChipFault as fault:
                    raise fault.on(k, self.topology.name_of(k)) from None
            if running and waits == before:
                lines = (f"{self.topology.name_of(k)}: {wait}" for k, (_, wait) in waits.items())
                raise Hang("\n  ".join(["the slice hangs", *lines]))
        return [None] * len(self.chips)
