"""The core, which joins the engines, their instruction queues and the on-chip memories.

A matrix product takes this way through it: `load` brings activations into `buffer`, and
`weight_fetch` brings weights to `matrix`. That multiplies them into `accumulators`. `vector`
requantizes the sums back into `buffer`, and `store` writes them out.
"""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from .config import Config
from .control.fetch import InstructionFetch
from .control.queue import ENGINE_STATE, RETIRED, InstructionQueue
from .control.scalar import ScalarUnit
from .control.sequencer import Sequencer
from .interfaces.engine import FAULT, forwarded_fault, report_fault
from .interfaces.memory import memory_reader, memory_writer, window_layout, windows_layout
from .isa import Engine, Link, engines
from .isa.words import PC_BITS
from .links.engines import ReceiveEngine, SendEngine
from .links.port import words_port
from .matrix.accumulators import Accumulators
from .matrix.unit import MatrixUnit
from .memory.buffer import UnifiedBuffer
from .memory.dma import LoadEngine, StoreEngine
from .memory.weight_fetch import WeightFetch
from .parts.block import Block
from .registers import ArrayState
from .vector.unit import VectorUnit

ACTIVITY = data.StructLayout(
    {"started": len(Engine), "retired": len(Engine), "array": ArrayState, "working": 1}
)
"""What the core did in a cycle. `working` is low when all its parts wait, even if for memory."""


class Core(Block):
    """Runs the program in the `code` window, from the end of its reset until `halted` or `fault`.

    The engines run concurrently, each from its own queue, and reach external memory through
    `instructions`, `loads`, `weights` and `stores`. The windows must be stable during a run.
    """

    def __init__(self, config: Config) -> None:
        ports = {
            "code": In(window_layout(config)),
            "windows": In(windows_layout(config)),
            "instructions": Out(memory_reader(config, config.port_bytes)),
            "loads": Out(memory_reader(config, config.port_bytes)),
            "weights": Out(memory_reader(config, config.weight_port_bytes)),
            "stores": Out(memory_writer(config)),
            "halted": Out(1),
            "interrupting": Out(1),
            "fault": Out(FAULT),
            "pc": Out(PC_BITS),
            "retired": Out(RETIRED),
            "states": Out(data.ArrayLayout(ENGINE_STATE, len(Engine))),
            "activity": Out(ACTIVITY),
        }
        if config.links:
            ports["links"] = Out(words_port(config)).array(len(Link))
        super().__init__(ports)
        self._config = config

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        m.submodules.load = load = LoadEngine(config)
        m.submodules.weight_fetch = weight_fetch = WeightFetch(config)
        m.submodules.matrix = matrix = MatrixUnit(config)
        m.submodules.vector = vector = VectorUnit(config)
        m.submodules.store = store = StoreEngine(config)
        m.submodules.accumulators = accumulators = Accumulators(
            lanes=config.lanes, rows=config.accumulator_rows, bfloat16=config.bfloat16
        )

        connect(m, load.memory, flipped(self.loads))
        connect(m, weight_fetch.memory, flipped(self.weights))
        connect(m, store.memory, flipped(self.stores))
        m.d.comb += [engine.windows.eq(self.windows) for engine in (load, weight_fetch, store)]
        connect(m, weight_fetch.fill, matrix.fill)
        connect(m, matrix.accumulators, accumulators.array)
        connect(m, vector.accumulators, accumulators.vector)

        # Engines are in the order of `Engine`, and the buffer's clients in order of priority.
        blocks: list[Block] = [load, weight_fetch, matrix, vector, store]
        readers = [vector.read, weight_fetch.buffer, store.buffer]
        writers = [load.buffer, vector.write]
        working = matrix.active | vector.active | matrix.fill.row.valid
        if config.links:
            send, receive = self._add_link_engines(m)
            blocks += [send, receive]
            readers.append(send.buffer)
            writers.append(receive.buffer)
            working |= send.active | receive.active
        scalar = None
        if config.scalar_unit:
            m.submodules.scalar = scalar = ScalarUnit(config)
            readers.insert(0, scalar.buffer)
        self._add_buffer(m, matrix.buffer, readers, writers)

        stepping = self._add_control(m, blocks, scalar)
        self._classify_cycle(m, matrix)
        m.d.sync += self.activity.working.eq(stepping | working)
        return m

    def _add_buffer(self, m: Module, array: Any, readers: list[Any], writers: list[Any]) -> None:
        m.submodules.buffer = buffer = UnifiedBuffer(
            self._config, readers=len(readers), writers=len(writers)
        )
        connect(m, array, buffer.array)
        for client, port in zip(readers + writers, buffer.readers + buffer.writers, strict=True):
            connect(m, client, port)

    def _classify_cycle(self, m: Module, matrix: MatrixUnit) -> None:
        """Say what the array does in this cycle, or what it waits for."""
        state = self.states[Engine.MATRIX]
        idle = Mux(state.waiting & ~state.busy, state.awaited, ArrayState.INSTRUCTIONS)
        with m.If(matrix.active):
            m.d.sync += self.activity.array.eq(ArrayState.ACTIVE)
        with m.Elif(matrix.weight_shift):
            m.d.sync += self.activity.array.eq(ArrayState.WEIGHT_SHIFT)
        with m.Elif(matrix.weight_stall):
            m.d.sync += self.activity.array.eq(ArrayState.WEIGHT_STALL)
        with m.Else():
            m.d.sync += self.activity.array.eq(idle)

    def _add_link_engines(self, m: Module) -> tuple[Block, Block]:
        m.submodules.send = send = SendEngine(self._config)
        m.submodules.receive = receive = ReceiveEngine(self._config)
        for link, port in zip(Link, self.links, strict=True):
            connect(m, send.ports[link], flipped(port.sent))
            connect(m, flipped(port.received), receive.ports[link])
            m.d.comb += [engine.dead[link].eq(port.dead) for engine in (send, receive)]
        return send, receive

    def _add_control(self, m: Module, blocks: list[Block], scalar: ScalarUnit | None) -> Any:
        """Add fetch, the sequencer and the engines' queues. Returns whether they make progress."""
        m.submodules.fetch = fetch = InstructionFetch(self._config)
        m.submodules.sequencer = sequencer = Sequencer(self._config)
        connect(m, fetch.memory, flipped(self.instructions))
        queues = [InstructionQueue(self._config, engine) for engine in engines(self._config)]
        for engine, queue in zip(Engine, queues, strict=False):
            m.submodules[f"{engine.name.lower()}_queue"] = queue
            connect(m, sequencer.queues[engine], queue.entries)
            connect(m, queue.engine, blocks[engine].control)
            m.d.comb += [queue.retired.eq(sequencer.retired), self.states[engine].eq(queue.state)]
        m.d.comb += [
            fetch.code.eq(self.code),
            sequencer.retiring.eq(Cat(queue.engine.retired for queue in queues)),
            self.halted.eq(sequencer.halted),
            self.interrupting.eq(sequencer.interrupting),
            self.retired.eq(sequencer.retired),
        ]
        m.d.sync += [
            self.activity.started.eq(Cat(queue.started for queue in queues)),
            self.activity.retired.eq(sequencer.retiring),
        ]
        report_fault(m, self.fault, *(forwarded_fault(part.fault) for part in (*queues, sequencer)))
        if scalar is None:
            connect(m, fetch.words, sequencer.words)
            m.d.comb += [sequencer.code_bytes.eq(self.code.size), self.pc.eq(sequencer.pc)]
            return sequencer.stepping

        connect(m, fetch.words, scalar.fetched)
        connect(m, scalar.words, sequencer.words)
        m.d.comb += [
            scalar.code_bytes.eq(self.code.size),
            scalar.empty.eq(sequencer.empty),
            self.pc.eq(Mux(sequencer.empty, scalar.pc, sequencer.pc)),
        ]
        return (sequencer.stepping | scalar.stepping) & ~scalar.spinning
