"""Whether a program reaches its `halt`, with the least room that the chip promises.

Nothing that lets an engine go on is ever undone, so the order of events does not matter: let
everything advance as far as it can, and see what is left.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from systolica_hdl.config import Config
from systolica_hdl.isa import Engine, EngineInstruction, Link, MatrixMultiply, Message, ReadWeights
from systolica_hdl.isa.geometry import weight_rows
from systolica_hdl.isa.latency import OPEN_WEIGHT_READS
from systolica_hdl.isa.links import link_words
from systolica_hdl.topology import Topology

from .steps import Problem, Step, by_engine


@dataclass
class _Queue:
    """An engine and its queue. Words are counted from the start of the oldest unretired step,
    and the next one's leave the queue only once that has retired."""

    steps: list[Step]
    rows: list[int]  # the weight rows that its first n instructions supply, or take
    retired: int = 0
    running: bool = False
    pushed_words: int = 0
    popped_words: int = 0

    @property
    def started_rows(self) -> int:
        return self.rows[self.retired + self.running]


def _weight_rows(step: Step, config: Config) -> int:
    return weight_rows(step.op, config) if isinstance(step.op, ReadWeights | MatrixMultiply) else 0


class _Chip:
    """Each `_advance` method goes as far as it can, and returns what holds it up, if anything."""

    def __init__(self, steps: list[Step], config: Config) -> None:
        self.steps, self.config = steps, config
        self.queues = [
            _Queue(own, [0, *itertools.accumulate(_weight_rows(step, config) for step in own)])
            for own in by_engine(steps)
        ]
        self.fetched = self.sent_words = 0
        self.neighbours: dict[Link, _Chip] = {}
        self.link_words: Counter[tuple[Engine, Link]] = Counter()
        """Those of the sends and receives that have started."""

    def advance(self) -> tuple[list[tuple[int, ...]], list[str]]:
        """How far each engine has come, and what waits for what."""
        waits = [self._advance_sequencer(), *map(self._advance_engine, Engine)]
        state = [(q.retired, q.running, q.pushed_words, q.popped_words) for q in self.queues]
        return list(state), [wait for wait in waits if wait]

    def _advance_sequencer(self) -> str | None:
        while self.fetched < len(self.steps):
            step = self.steps[self.fetched]
            if isinstance(step.op, EngineInstruction):
                queue = self.queues[step.op.engine]
                room = self.config.queue_words - queue.pushed_words + queue.popped_words
                words = min(room, step.words - self.sent_words)
                queue.pushed_words += words
                self.sent_words += words
                if self.sent_words < step.words:
                    name = step.op.engine.name.lower()
                    return f"the sequencer waits for room in the {name} queue, for {step}"
            elif step.is_barrier:
                for queue, count in zip(self.queues, step.earlier, strict=True):
                    if queue.retired < count:
                        return f"{step} waits for {queue.steps[queue.retired]}"
            self.fetched, self.sent_words = self.fetched + 1, 0
        return None

    def _advance_engine(self, engine: Engine) -> str | None:
        queue = self.queues[engine]
        while queue.pushed_words:
            step = queue.steps[queue.retired]
            if not queue.running:
                words, cause = self._start(engine, step)
                queue.popped_words = min(words, queue.pushed_words)
                if queue.popped_words < step.words:
                    return cause and f"{step} waits for {cause}"
                queue.running = True
                if isinstance(op := step.op, Message):
                    self.link_words[engine, op.link] += link_words(op.size, self.config)
            if cause := self._finish(engine) or self._exchange(step):
                return f"{step} waits for {cause}"
            queue.pushed_words -= step.words
            queue.retired, queue.running, queue.popped_words = queue.retired + 1, False, 0
        return None

    def _start(self, engine: Engine, step: Step) -> tuple[int, str | None]:
        """How many of the step's words can leave the queue, and what holds back the next."""
        waits = step.waits
        for passed, (other, count) in enumerate(waits):
            if self.queues[other].retired < count:
                return step.words - 1 - len(waits) + passed, str(
                    self.queues[other].steps[count - 1]
                )
        if engine == Engine.WEIGHTS:
            weights = self.queues[engine]
            oldest = weights.retired - OPEN_WEIGHT_READS
            if oldest >= 0 and self.queues[Engine.MATRIX].started_rows < weights.rows[oldest + 1]:
                cause = f"a product to take the rows of {weights.steps[oldest]}"
                return step.words - 1, f"{cause}, as only {OPEN_WEIGHT_READS} can be open"
        return step.words, None

    def _finish(self, engine: Engine) -> str | None:
        backlog = self.queues[Engine.WEIGHTS].started_rows - self.queues[Engine.MATRIX].started_rows
        if engine == Engine.WEIGHTS and backlog > self.config.weight_fifo_rows:
            return "a product to make room in the weight FIFO"
        if engine == Engine.MATRIX and backlog < 0:
            return f"{-backlog} rows of weights"
        return None

    def _exchange(self, step: Step) -> str | None:
        """A chip that is checked alone is taken to have neighbours that never hold it up."""
        if not isinstance(op := step.op, Message) or op.link not in self.neighbours:
            return None
        sends = op.engine == Engine.SEND
        other = Engine.RECEIVE if sends else Engine.SEND
        theirs = self.neighbours[op.link].link_words[other, op.link.opposite]
        if self.link_words[op.engine, op.link] > theirs + 2 * self.config.link_words * sends:
            return f"its {op.link.name.lower()} neighbour to {other.name.lower()}"
        return None


def deadlocks(
    programs: Sequence[list[Step]], config: Config, topology: Topology
) -> Iterator[tuple[int, Problem]]:
    """The chips that cannot finish."""
    chips = [_Chip(steps, config) for steps in programs]
    for k, link, neighbour in topology.wires:
        chips[k].neighbours[link] = chips[neighbour]
    before, now = None, [chip.advance() for chip in chips]
    while now != before:
        before, now = now, [chip.advance() for chip in chips]
    for k, (chip, (_, waits)) in enumerate(zip(chips, now, strict=True)):
        if waits:
            yield k, Problem("deadlock", chip.steps[chip.fetched].pc, "; ".join(waits))
