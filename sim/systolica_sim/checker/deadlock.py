"""Deadlock detection: whether a program reaches its `halt`, with queues and FIFOs of the least
depth that the chip promises.

Progress is monotonic: nothing that lets an engine go on is ever undone. So the order of events does
not matter, and it is enough to advance everything to a fixed point and see what still waits.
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

from .dynamic import DynamicInstruction, Problem, by_engine


@dataclass
class _EngineState:
    """An engine and its queue.

    Words are counted from the start of the oldest instruction that has not retired. The next
    instruction's words leave the queue only after that one retires.
    """

    instructions: list[DynamicInstruction]
    cumulative_rows: list[int]
    """Item n is the weight rows that the first n instructions supply, or take."""
    retired: int = 0
    running: bool = False
    pushed_words: int = 0
    popped_words: int = 0

    @property
    def started_rows(self) -> int:
        """The weight rows of all instructions that have started."""
        return self.cumulative_rows[self.retired + 1 if self.running else self.retired]


def _weight_rows(instruction: DynamicInstruction, config: Config) -> int:
    return (
        weight_rows(instruction.op, config)
        if isinstance(instruction.op, ReadWeights | MatrixMultiply)
        else 0
    )


class _ChipState:
    """How far a chip's sequencer and engines have come. Each `_advance` method goes as far as it
    can, and returns what blocks it, if anything."""

    def __init__(self, program: list[DynamicInstruction], config: Config) -> None:
        self.program, self.config = program, config
        self.engines = [
            _EngineState(
                own,
                [
                    0,
                    *itertools.accumulate(_weight_rows(instruction, config) for instruction in own),
                ],
            )
            for own in by_engine(program)
        ]
        self.next_index = self.dispatched_words = 0
        self.neighbours: dict[Link, _ChipState] = {}
        self.link_words: Counter[tuple[Engine, Link]] = Counter()
        """The link words of the sends and receives that have started, by engine and port."""

    def advance(self) -> tuple[list[tuple[int, ...]], list[str]]:
        """How far each engine has come, and what waits for what."""
        waits = [self._advance_sequencer(), *map(self._advance_engine, Engine)]
        progress = [(e.retired, e.running, e.pushed_words, e.popped_words) for e in self.engines]
        return list(progress), [wait for wait in waits if wait]

    def _advance_sequencer(self) -> str | None:
        while self.next_index < len(self.program):
            instruction = self.program[self.next_index]
            if isinstance(instruction.op, EngineInstruction):
                state = self.engines[instruction.op.engine]
                room = self.config.queue_words - state.pushed_words + state.popped_words
                words = min(room, instruction.queue_words - self.dispatched_words)
                state.pushed_words += words
                self.dispatched_words += words
                if self.dispatched_words < instruction.queue_words:
                    name = instruction.op.engine.name.lower()
                    return f"the sequencer waits for room in the {name} queue, for {instruction}"
            elif instruction.is_barrier:
                for state, count in zip(self.engines, instruction.earlier, strict=True):
                    if state.retired < count:
                        return f"{instruction} waits for {state.instructions[state.retired]}"
            self.next_index, self.dispatched_words = self.next_index + 1, 0
        return None

    def _advance_engine(self, engine: Engine) -> str | None:
        state = self.engines[engine]
        while state.pushed_words:
            instruction = state.instructions[state.retired]
            if not state.running:
                words, cause = self._try_start(engine, instruction)
                state.popped_words = min(words, state.pushed_words)
                if state.popped_words < instruction.queue_words:
                    return cause and f"{instruction} waits for {cause}"
                state.running = True
                if isinstance(op := instruction.op, Message):
                    self.link_words[engine, op.link] += link_words(op.size, self.config)
            if cause := self._weight_stall(engine) or self._link_stall(instruction):
                return f"{instruction} waits for {cause}"
            state.pushed_words -= instruction.queue_words
            state.retired, state.running, state.popped_words = state.retired + 1, False, 0
        return None

    def _try_start(self, engine: Engine, instruction: DynamicInstruction) -> tuple[int, str | None]:
        """How many of the instruction's words can leave the queue, and what blocks the next."""
        waits = instruction.waits
        for passed, (other, count) in enumerate(waits):
            if self.engines[other].retired < count:
                awaited = self.engines[other].instructions[count - 1]
                return instruction.configure_words + passed, str(awaited)
        if engine == Engine.WEIGHTS:
            weights = self.engines[engine]
            oldest = weights.retired - OPEN_WEIGHT_READS
            if (
                oldest >= 0
                and self.engines[Engine.MATRIX].started_rows < weights.cumulative_rows[oldest + 1]
            ):
                cause = f"a product to take the rows of {weights.instructions[oldest]}"
                return (
                    instruction.queue_words - 1,
                    f"{cause}, as only {OPEN_WEIGHT_READS} can be open",
                )
        return instruction.queue_words, None

    def _weight_stall(self, engine: Engine) -> str | None:
        """What the engine's running instruction awaits from the weight FIFO, if anything."""
        backlog = (
            self.engines[Engine.WEIGHTS].started_rows - self.engines[Engine.MATRIX].started_rows
        )
        if engine == Engine.WEIGHTS and backlog > self.config.weight_fifo_rows:
            return "a product to make room in the weight FIFO"
        if engine == Engine.MATRIX and backlog < 0:
            return f"{-backlog} rows of weights"
        return None

    def _link_stall(self, instruction: DynamicInstruction) -> str | None:
        """What a running message awaits from a neighbour, if anything. A chip that is checked alone
        is taken to have neighbours that never block it."""
        if not isinstance(op := instruction.op, Message) or op.link not in self.neighbours:
            return None
        sends = op.engine == Engine.SEND
        other = Engine.RECEIVE if sends else Engine.SEND
        neighbour_words = self.neighbours[op.link].link_words[other, op.link.opposite]
        buffered_words = 2 * self.config.link_words if sends else 0  # at the link's two ends
        if self.link_words[op.engine, op.link] > neighbour_words + buffered_words:
            return f"its {op.link.name.lower()} neighbour to {other.name.lower()}"
        return None


def deadlocks(
    programs: Sequence[list[DynamicInstruction]], config: Config, topology: Topology
) -> Iterator[tuple[int, Problem]]:
    """Each chip that cannot finish, by its number, with what waits for what."""
    chips = [_ChipState(program, config) for program in programs]
    for k, link, neighbour in topology.wires:
        chips[k].neighbours[link] = chips[neighbour]
    before, now = None, [chip.advance() for chip in chips]
    while now != before:
        before, now = now, [chip.advance() for chip in chips]
    for k, (chip, (_, waits)) in enumerate(zip(chips, now, strict=True)):
        if waits:
            yield k, Problem("deadlock", chip.program[chip.next_index].pc, "; ".join(waits))
