"""The AXI4 manager. The core's reset does not reach it, so every burst that began also ends."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..interfaces.memory import burst_layout, memory_reader, memory_writer
from ..isa.latency import READ_QUANTUM_BEATS, bursts_in_flight
from ..parts.block import Block
from ..parts.pipeline import one_hot_mux, registered, wire
from ..parts.streams import Fifo, SkidBuffer, fires, fork
from .signatures import BURST_INCR, CACHE_MODIFIABLE_BUFFERABLE, axi_reads, axi_writes

_UNSENT_BURSTS = 8


def _drive_address(m: Module, axi: Any, channel: str, bursts: Any, width_bytes: int) -> None:
    fields = {
        "id": 0,
        "addr": bursts.payload.address,
        "len": bursts.payload.last_beat,
        "size": width_bytes.bit_length() - 1,
        "burst": BURST_INCR,
        "lock": 0,
        "cache": CACHE_MODIFIABLE_BUFFERABLE,
        "prot": 0,
        "valid": bursts.valid,
    }
    m.d.comb += [getattr(axi, channel + name).eq(value) for name, value in fields.items()]
    m.d.comb += bursts.ready.eq(getattr(axi, f"{channel}ready"))


def _is_error(response: Value) -> Value:
    return response[1]


class ReadManager(Block):
    """Shares the AXI read channels among `clients`, round-robin with a quantum of 16 beats.

    A burst is on the bus 2 cycles after it is accepted, and one can start every 2 cycles. Requests
    stall while `reads_in_flight` beats are outstanding, which keeps one client from queueing far
    ahead of the others. A beat reaches its client after 1 cycle. `abandoned` resets the arbiter, so
    that no run's timing depends on the run before.
    """

    def __init__(self, config: Config, *, width_bytes: int, clients: int) -> None:
        super().__init__(
            {
                "clients": In(memory_reader(config, width_bytes)).array(clients),
                "abandoned": In(1),
                "axi": Out(axi_reads(width_bytes, config.bus_address_bits)),
                "idle": Out(1),
            }
        )
        self._width_bytes, self._beats_in_flight = width_bytes, config.reads_in_flight
        self._burst_beats, self._burst = config.burst_beats, burst_layout(config)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        count = len(self.clients)
        m.submodules.bursts = bursts = SkidBuffer(self._burst)
        m.submodules.owners = owners = Fifo(count, max(2, self._beats_in_flight // 2))
        _drive_address(m, self.axi, "ar", bursts.o, self._width_bytes)
        vacant = Signal(count, init=(1 << count) - 1)  # the clients with no request registered
        requests = self._register_requests(m, vacant)
        self._arbitrate(m, vacant, requests, bursts.i, owners.i)
        self._return_beats(m, owners.o)
        m.d.comb += self.idle.eq(vacant.all() & ~owners.o.valid)
        return m

    def _register_requests(self, m: Module, vacant: Signal) -> list[Any]:
        """One register for each client's request, so that no `ready` depends on the arbiter."""
        requests = []
        for k, client in enumerate(self.clients):
            requests.append(Signal(self._burst, name=f"request{k}", reset_less=True))
            m.d.comb += client.request.ready.eq(vacant[k])
            with m.If(vacant[k]):
                m.d.sync += [
                    vacant[k].eq(~client.request.valid),
                    requests[k].eq(client.request.payload),
                ]
        return requests

    def _arbitrate(
        self, m: Module, vacant: Signal, requests: list[Any], bursts: Any, owners: Any
    ) -> None:
        """Grant one waiting request at a time, and note in `owners` whose it is."""
        axi, count = self.axi, len(self.clients)
        waiting = wire(m, ~vacant)
        favoured = Signal(count)  # the client that has priority, and those after it
        eligible = wire(m, Mux((waiting & favoured).any(), waiting & favoured, waiting))
        winner = wire(m, Cat(bit & ~eligible[:k].any() for k, bit in enumerate(eligible)))
        beats_due = Signal(range(self._beats_in_flight + self._burst_beats))
        has_room = Signal()
        grant = Signal()
        m.d.comb += [
            grant.eq(waiting.any() & has_room & bursts.ready & owners.ready),
            bursts.valid.eq(grant),
            bursts.payload.eq(one_hot_mux(zip(winner, requests, strict=True))),
            owners.valid.eq(grant),
            owners.payload.eq(winner),
        ]
        for k in range(count):
            with m.If(grant & winner[k]):
                m.d.sync += vacant[k].eq(1)
        granted = registered(m, grant, reset=True)
        last_beat = registered(m, bursts.payload.last_beat)
        granted_beats = wire(m, Mux(granted, last_beat + 1, 0))
        m.d.sync += [
            beats_due.eq(beats_due + granted_beats - axi.rvalid),
            has_room.eq(~grant & (beats_due + granted_beats < self._beats_in_flight)),
        ]

        served = registered(m, Mux(grant, winner, 0), reset=True)
        quantum_used = Signal(range(READ_QUANTUM_BEATS))
        spent = wire(m, quantum_used + granted_beats)
        m.d.sync += quantum_used.eq(spent)
        for k in range(count):
            with m.If(served[k]):
                m.d.sync += favoured.eq(Mux(spent >= READ_QUANTUM_BEATS, -2 << k, -1 << k))
        with m.If(self.abandoned):
            m.d.sync += [favoured.eq(0), quantum_used.eq(0)]

    def _return_beats(self, m: Module, owners: Any) -> None:
        """Bursts are answered in order, so each beat goes to the oldest entry of `owners`."""
        axi = self.axi
        beat = Signal.like(self.clients[0].beat.payload, name="beat", reset_less=True)
        with m.If(axi.rvalid):
            m.d.sync += [
                beat.data.eq(axi.rdata),
                beat.last.eq(axi.rlast),
                beat.error.eq(_is_error(axi.rresp)),
            ]
        for k, client in enumerate(self.clients):
            m.d.sync += client.beat.valid.eq(axi.rvalid & owners.payload[k])
            m.d.comb += client.beat.payload.eq(beat)
        m.d.comb += [
            axi.rready.eq(1),
            owners.ready.eq(axi.rvalid & axi.rlast),
        ]


class WriteManager(Block):
    """Puts one client's bursts on the AXI write channels, one beat a cycle, with a latency of 1
    cycle.

    It stalls with the bus. `abandoned` says that the client has been reset: the beats that it still
    owed are then sent with their write strobes low.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "client": In(memory_writer(config)),
                "abandoned": In(1),
                "axi": Out(axi_writes(config.port_bytes, config.bus_address_bits)),
                "idle": Out(1),
            }
        )
        self._width_bytes, self._bursts_in_flight = config.port_bytes, bursts_in_flight(config)
        self._burst_beats, self._burst = config.burst_beats, burst_layout(config)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        axi, request, beat = self.axi, self.client.request, self.client.beat
        m.submodules.bursts = bursts = SkidBuffer(self._burst)
        m.submodules.lengths = lengths = Fifo(range(self._burst_beats), _UNSENT_BURSTS)
        m.submodules.beats = beats = SkidBuffer(len(beat.payload.as_value()) + 1)
        _drive_address(m, axi, "aw", bursts.o, self._width_bytes)
        fork(m, request, bursts.i, lengths.i)
        m.d.comb += [
            bursts.i.payload.eq(request.payload),
            lengths.i.payload.eq(request.payload.last_beat),
        ]

        index = Signal(range(self._burst_beats))
        last = wire(m, index == lengths.o.payload)
        with m.If(fires(beats.i)):
            m.d.sync += index.eq(Mux(last, 0, index + 1))
        m.d.comb += [
            beats.i.valid.eq(lengths.o.valid & (beat.valid | self.abandoned)),
            beats.i.payload.eq(Cat(Mux(self.abandoned, 0, beat.payload), last)),
            beat.ready.eq(beats.i.ready & lengths.o.valid),
            lengths.o.ready.eq(fires(beats.i) & last),
            Cat(axi.wdata, axi.wstrb, axi.wlast).eq(beats.o.payload),
            axi.wvalid.eq(beats.o.valid),
            beats.o.ready.eq(axi.wready),
            axi.bready.eq(1),
        ]

        unanswered = Signal(range(self._bursts_in_flight + 1))
        m.d.sync += [
            unanswered.eq(unanswered + fires(request) - axi.bvalid),
            self.client.response.valid.eq(axi.bvalid),
            self.client.response.payload.eq(_is_error(axi.bresp)),
        ]
        m.d.comb += self.idle.eq(unanswered == 0)
        return m
