"""The timing of instruction fetch, the sequencer and the engines' queues, word by word."""

from typing import NamedTuple

from systolica_hdl.config import Config
from systolica_hdl.isa import (
    WORD_BYTES,
    Engine,
    EngineInstruction,
    Halt,
    ScalarInstruction,
    latency,
)

from ..checker.dynamic import DynamicInstruction
from .events import EventCounter, Process, Timed
from .memory_port import CREDIT_CYCLES, ExternalPort, burst_lengths
from .scalar import SKID_WORDS, ScalarUnitModel

_QUEUE_HEAD_CYCLES = latency.QUEUE_WORD_CYCLES - 1
"""From a word entering a queue to its being consumed. It takes effect in the next cycle."""
_HALT_CYCLES = 1 + latency.DONE_CYCLES
"""From `halt` passing the sequencer, which reports it a cycle later, to the end of the run."""


class DependencyStall(NamedTuple):
    """The cycles in which an instruction waited for another engine."""

    start: float
    end: float
    awaited: Engine


class QueueModel:
    """One engine's queue, and the cycles in which its instructions start and retire.

    `dispatched` and `consumed` count the words that enter and leave it. The engine's model counts
    instructions in `retired`, and sets `released`.
    """

    def __init__(self, all_queues: list["QueueModel"]) -> None:
        self.dispatched, self.consumed = EventCounter(), EventCounter()
        self.start_cycles: list[float] = []
        self.retired = EventCounter()
        self.released = 0.0
        """The cycle in which the engine is done with the operands of its latest instruction."""
        self.stalls: list[DependencyStall] = []
        """The stalls of the latest instruction, one for each of its wait words."""
        self._all_queues = all_queues
        self._now = 0.0

    def issue(self, instruction: DynamicInstruction) -> Timed:
        """Consume an instruction's words, and return the cycle in which the engine starts it.

        Its configure words come first, then a wait word for each dependency, then the issue word.
        """
        waits, dependencies_met = instruction.waits, 0.0
        self.stalls = []
        for _ in range(instruction.configure_words):
            yield from self._consume(0)
        # Hand-made code may put a wait word before another instruction. It then costs nothing here.
        for engine, count in waits[max(0, -instruction.configure_words) :]:
            consumed = yield from self._consume(dependencies_met)
            retired = yield from self._all_queues[engine].retired.wait_for(count)
            dependencies_met = max(consumed, retired) + latency.QUEUE_WAIT_CYCLES
            self.stalls.append(DependencyStall(consumed + 1, dependencies_met, engine))
        start = (yield from self._consume(max(dependencies_met, self.released))) + 1
        self.start_cycles.append(start)
        return start

    def _consume(self, earliest: float) -> Timed:
        """Take the next word, no sooner than cycle `earliest`."""
        dispatched = yield from self.dispatched.wait_for(self.consumed.total + 1)
        self._now = max(self._now + 1, dispatched + _QUEUE_HEAD_CYCLES, earliest)
        self.consumed.add(1, self._now)
        return self._now


class ControlModel:
    """Instruction fetch and the sequencer, with the scalar unit between them if there is one.

    `total_cycles` is the length of the run, once the program has reached its `halt`.
    """

    def __init__(
        self, config: Config, program: list[DynamicInstruction], code_bytes: int, port: ExternalPort
    ) -> None:
        self.queues: list[QueueModel] = []
        self.queues += [QueueModel(self.queues) for _ in Engine]
        self.total_cycles: float | None = None
        self._program, self._code_bytes = program, code_bytes
        self._queue_capacity = config.queue_words + latency.SKID_BUFFER_DEPTH
        self._port, self._reader = port, port.add_reader()
        self._words_per_beat = port.width_bytes // WORD_BYTES
        self._finished_words = EventCounter()
        self._scalar = ScalarUnitModel() if config.scalar_unit else None
        self._words_in_pipeline = 2 * SKID_WORDS if config.scalar_unit else SKID_WORDS

    def fetch(self) -> Process:
        """Read the code from its start, a burst whenever the prefetch buffer has room for one."""
        now, requested_beats = float(latency.FETCH_FIRST_REQUEST_CYCLES), 0
        for beats in burst_lengths(
            0, self._code_bytes, self._port.width_bytes, latency.FETCH_BURST_BEATS
        ):
            beats_to_drain = requested_beats + latency.FETCH_BURST_BEATS - latency.FETCH_AHEAD_BEATS
            if beats_to_drain > 0:
                words = beats_to_drain * self._words_per_beat - self._words_in_pipeline
                arrived = yield from self._reader.arrived.wait_for(beats_to_drain)
                finished = yield from self._finished_words.wait_for(words)
                room = max(arrived + latency.FETCH_WORD_CYCLES, finished)
                now = max(now, room + CREDIT_CYCLES)
            now = (yield from self._reader.request(beats, now)) + latency.BURST_INTERVAL_CYCLES
            requested_beats += beats

    def sequence(self) -> Process:
        """Pass the program's words through the scalar unit and the sequencer, in order."""
        now = 0.0
        for instruction in self._program:
            op = instruction.op
            for pc in range(instruction.pc + 1 - instruction.words, instruction.pc + 1):
                # The words that a forward branch jumps over are fetched and dropped.
                while self._scalar and (skipped := int(self._finished_words.total)) < pc:
                    self._finish(skipped, self._scalar.skip((yield from self._fetched(skipped))))
                offered = yield from self._fetched(pc)
                if self._scalar:
                    offered = self._scalar.execute(op, offered)
                if isinstance(op, ScalarInstruction):
                    self._finish(pc, offered)
                    continue
                now = max(now + 1, offered + latency.SEQUENCER_CYCLES)
                if isinstance(op, EngineInstruction):
                    now = yield from self._dispatch(op.engine, now)
                    if pc == instruction.pc:  # a word of compact code stands for several
                        for _ in range(instruction.queue_words - instruction.words):
                            now = yield from self._dispatch(op.engine, now + 1)
                elif instruction.is_barrier:
                    for queue, count in zip(self.queues, instruction.earlier, strict=True):
                        retired = yield from queue.retired.wait_for(count)
                        now = max(now, retired + latency.BARRIER_CYCLES)
                if self._scalar:
                    self._scalar.dispatch_cycles.append(now)
                self._finish(pc, now)
            if isinstance(op, Halt):
                self.total_cycles = now + _HALT_CYCLES
                return

    def _dispatch(self, engine: Engine, earliest: float) -> Timed:
        """Put a word in an engine's queue once that has room, and return the cycle."""
        queue = self.queues[engine]
        room = yield from queue.consumed.wait_for(queue.dispatched.total + 1 - self._queue_capacity)
        now = max(earliest, room + CREDIT_CYCLES)
        queue.dispatched.add(1, now)
        return now

    def _fetched(self, pc: int) -> Timed:
        """The cycle in which instruction fetch offers the word at `pc`."""
        arrived = yield from self._reader.arrived.wait_for(pc // self._words_per_beat + 1)
        return arrived + latency.FETCH_WORD_CYCLES

    def _finish(self, pc: int, cycle: float) -> None:
        """Free a word's place in the prefetch buffer. A word that a loop replays has none."""
        if pc == self._finished_words.total:
            self._finished_words.add(1, cycle)
