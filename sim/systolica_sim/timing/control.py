"""Instruction fetch, the sequencer and the engines' queues, word by word."""

from collections.abc import Generator

from systolica_hdl.config import Config
from systolica_hdl.isa import (
    WORD_BYTES,
    Engine,
    EngineInstruction,
    Halt,
    ScalarInstruction,
    latency,
)

from ..checker.steps import Step
from .events import Process, Tally, Timed, Wait
from .port import Port, cut
from .scalar import ScalarUnit

_SKID_WORDS = 2 * latency.SKID_BUFFER_DEPTH
"""Words in the two skid buffers of the sequencer. The scalar unit has as many."""
_QUEUE_HEAD_CYCLES = latency.QUEUE_WORD_CYCLES - 1
"""From a word entering a queue to its being consumed. It takes effect in the next cycle."""
_HALT_CYCLES = 1 + latency.DONE_CYCLES
"""From `halt` passing the sequencer, which reports it a cycle later, to the end of the run."""


class Queue:
    """An engine's queue, and the cycles in which its instructions start and retire."""

    def __init__(self) -> None:
        self.dealt, self.consumed, self.retired = Tally(), Tally(), Tally()
        self.started: list[float] = []
        self.released = 0.0
        """When the engine is done with the operands of its latest instruction."""
        self.waits: list[tuple[float, float, Engine]] = []
        """From when to when the next instruction waited, and for whom."""
        self._turn = 0.0

    def issue(self, step: Step, queues: list["Queue"]) -> Generator[Wait, None, float]:
        """Work through an instruction's words. Returns the cycle in which the engine gets it."""
        waits, cleared = step.waits, 0.0
        self.waits = []
        for word in range(step.words):
            dealt = yield from self.dealt.reach(self.consumed.total + 1)
            self._turn = max(self._turn + 1, dealt + _QUEUE_HEAD_CYCLES)
            if word == step.words - 1:
                self._turn = max(self._turn, cleared, self.released)
            elif word >= step.words - 1 - len(waits):
                self._turn = max(self._turn, cleared)
            self.consumed.add(1, self._turn)
            if 0 <= (wait := word - (step.words - 1 - len(waits))) < len(waits):
                engine, count = waits[wait]
                retired = yield from queues[engine].retired.reach(count)
                cleared = max(self._turn, retired) + latency.QUEUE_WAIT_CYCLES
                self.waits.append((self._turn + 1, cleared, engine))
        self.started.append(self._turn + 1)
        return self._turn + 1


class Control:
    """`finished` is the length of the run, once the program has reached its `halt`."""

    def __init__(self, config: Config, steps: list[Step], code_bytes: int, port: Port) -> None:
        self.queues = [Queue() for _ in Engine]
        self.finished: float | None = None
        self._steps, self._code_bytes = steps, code_bytes
        self._capacity = config.queue_words + latency.SKID_BUFFER_DEPTH
        self._port, self._code = port, port.reader()
        self._words_per_beat = port.width_bytes // WORD_BYTES
        self._dealt = Tally()
        self._scalar = ScalarUnit() if config.scalar_unit else None
        self._held = _SKID_WORDS + (_SKID_WORDS if config.scalar_unit else 0)

    def fetch(self) -> Process:
        offered, asked = float(latency.FETCH_FIRST_REQUEST_CYCLES), 0
        for beats in cut(0, self._code_bytes, self._port.width_bytes):
            gone = asked + latency.MAX_BURST_BEATS - latency.FETCH_AHEAD_BEATS
            if gone > 0:
                words = gone * self._words_per_beat - self._held
                arrived = (yield from self._code.arrived.reach(gone)) + latency.FETCH_WORD_CYCLES
                offered = max(offered, arrived + 2, (yield from self._dealt.reach(words)) + 2)
            offered = yield from self._code.request(beats, offered)
            offered, asked = offered + latency.BURST_INTERVAL_CYCLES, asked + beats

    def sequence(self) -> Process:
        now = 0.0
        for step in self._steps:
            op = step.op
            for word in range(step.pc + 1 - step.words, step.pc + 1):
                while self._scalar and (skipped := int(self._dealt.total)) < word:
                    self._leave(skipped, self._scalar.skip((yield from self._offered(skipped))))
                offered = yield from self._offered(word)
                if self._scalar:
                    offered = self._scalar.take(op, offered)
                if isinstance(op, ScalarInstruction):
                    self._leave(word, offered)
                    continue
                now = max(now + 1, offered + latency.SEQUENCER_CYCLES)
                if isinstance(op, EngineInstruction):
                    queue = self.queues[op.engine]
                    room = yield from queue.consumed.reach(queue.dealt.total + 1 - self._capacity)
                    now = max(now, room + 2)
                    queue.dealt.add(1, now)
                elif step.is_barrier:
                    for queue, count in zip(self.queues, step.earlier, strict=True):
                        now = max(
                            now, (yield from queue.retired.reach(count)) + latency.BARRIER_CYCLES
                        )
                if self._scalar:
                    self._scalar.dealt.append(now)
                self._leave(word, now)
            if isinstance(op, Halt):
                self.finished = now + _HALT_CYCLES
                return

    def _offered(self, word: int) -> Timed:
        arrived = yield from self._code.arrived.reach(word // self._words_per_beat + 1)
        return arrived + latency.FETCH_WORD_CYCLES

    def _leave(self, word: int, cycle: float) -> None:
        """Make room for fetch, unless the word is replayed."""
        if word == self._dealt.total:
            self._dealt.add(1, cycle)
