"""The striper, which spreads the memory port over several channels, as HBM needs.

One AXI bus is at most 128 bytes wide. With C channels of W bytes, a beat of the port has C parts,
and each goes to a memory of its own. So channel c holds every C-th word of W bytes, from word c on.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..isa.latency import bursts_in_flight
from ..parts.block import Block
from ..parts.streams import Fifo
from .signatures import axi


class Striper(Block):
    """Sends each burst of `wide` to all `channels`, and joins their answers.

    A burst keeps its length, and its address is divided by the number of channels. Requests and
    written beats pass with no latency, and stall until the slowest channel has taken its part.
    Answers take 2 cycles. The channels need not keep in step: each has a FIFO for all that can be
    in flight, so none is ever stalled. `wide` must always be ready for an answer.
    """

    def __init__(self, config: Config) -> None:
        wide, channel = (
            axi(width, config.bus_address_bits) for width in (config.port_bytes, config.bus_bytes)
        )
        super().__init__({"wide": In(wide), "channels": Out(channel).array(config.channel_count)})
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, wide = self._config, self.wide
        for k, channel in enumerate(self.channels):
            # Every output is a copy of the port's, unless a later statement drives it.
            for name, member in channel.signature.members.items():
                if member.flow == Out:
                    m.d.comb += getattr(channel, name).eq(getattr(wide, name))
            m.d.comb += [
                channel.araddr.eq(wide.araddr >> config.channel_count.bit_length() - 1),
                channel.awaddr.eq(wide.awaddr >> config.channel_count.bit_length() - 1),
                channel.arsize.eq(config.bus_bytes.bit_length() - 1),
                channel.awsize.eq(config.bus_bytes.bit_length() - 1),
                channel.wdata.eq(wide.wdata.word_select(k, len(channel.wdata))),
                channel.wstrb.eq(wide.wstrb.word_select(k, len(channel.wstrb))),
            ]
        for prefix in ("ar", "aw", "w"):
            self._broadcast(m, prefix)

        beats_in_flight = config.reads_in_flight + config.burst_beats
        beats = self._join(m, "r", ["data", "resp", "last"], beats_in_flight)
        self._join(m, "b", ["resp"], bursts_in_flight(config))
        m.d.comb += [wide.rdata.eq(Cat(beat.data for beat in beats)), wide.rlast.eq(beats[0].last)]
        return m

    def _broadcast(self, m: Module, prefix: str) -> None:
        """Offer a transfer to each channel until that one has taken it."""
        valid, ready = getattr(self.wide, f"{prefix}valid"), getattr(self.wide, f"{prefix}ready")
        taken = Signal(len(self.channels), name=f"{prefix}_taken")
        taken_now = taken | Cat(getattr(channel, f"{prefix}ready") for channel in self.channels)
        for k, channel in enumerate(self.channels):
            m.d.comb += getattr(channel, f"{prefix}valid").eq(valid & ~taken[k])
        m.d.comb += ready.eq(taken_now.all())
        m.d.sync += taken.eq(Mux(valid & ~ready, taken_now, 0))

    def _join(self, m: Module, prefix: str, fields: list[str], depth: int) -> list[Any]:
        """Answer once every channel has, with an error if any gave one. Returns their answers."""
        answers, waiting = [], []
        all_answered = getattr(self.wide, f"{prefix}valid")
        for k, channel in enumerate(self.channels):
            pins = {name: getattr(channel, prefix + name) for name in fields}
            fifo = Fifo(
                data.StructLayout({name: len(pin) for name, pin in pins.items()}),
                depth + 1,
                block_ram=True,
            )
            m.submodules[f"{prefix}_answers{k}"] = fifo
            m.d.comb += [
                fifo.i.valid.eq(getattr(channel, f"{prefix}valid")),
                fifo.i.payload.eq(Cat(pins.values())),
                fifo.o.ready.eq(all_answered),
            ]
            answers.append(fifo.o.payload)
            waiting.append(fifo.o.valid)
        response = Cat(Cat(answer.resp[bit] for answer in answers).any() for bit in range(2))
        m.d.comb += [
            all_answered.eq(Cat(waiting).all()),
            getattr(self.wide, f"{prefix}resp").eq(response),
        ]
        return answers
