"""Repeated instructions as loops of the scalar unit.

A run of instructions becomes a loop if its iterations differ only by constant steps in operands
that can be indexed. Each loop counts in a register, and an operand's register is the sum of
count × step over the loops around it.
"""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from systolica_hdl.config import Config
from systolica_hdl.isa import (
    LOOP_WORDS,
    SCALAR_REGISTERS,
    Branch,
    Condition,
    EngineInstruction,
    Instruction,
    Label,
    Operation,
    ReadScalar,
    Scalar,
    ScalarInstruction,
)
from systolica_hdl.isa.encoding import indexed_words, operand_words
from systolica_hdl.isa.fields import indexable, word_count
from systolica_hdl.isa.flow import MAX_REPLAYED_WORDS
from systolica_hdl.isa.instructions import ENGINE_INSTRUCTIONS
from systolica_hdl.isa.words import wrapped

from .ir import Listing, MachineProgram
from .repeats import Repeats

FIRST_REGISTER = 3
"""Those below belong to the lowerings."""
_MAX_DEPTH = 4
_LOOP_WORDS = 4
"""Clearing the counter, the label, counting and the branch."""
_STEP_WORDS = 4
"""The most that a stepped operand adds: a product, a sum, its own word and its successor's."""


@dataclass(frozen=True, kw_only=True)
class _Node:
    """An instruction, or with a `body` a loop.

    Nodes of one `shape` differ only in `values`, their operands that can be indexed. `steps` has
    the steps of an instruction's values in each loop around it, the outermost first. `words` is
    at least the node's length, and `executed` the words that it runs.
    """

    shape: Hashable
    values: tuple[int, ...] = ()
    words: int = 1
    executed: int = 1
    instructions: int = 1
    works: bool = False
    op: Instruction | None = None
    layer: str = ""
    names: tuple[str, ...] = ()
    steps: tuple[tuple[int, ...], ...] = ()
    iterations: int = 1
    body: tuple["_Node", ...] = ()
    height: int = 0

    @property
    def key(self) -> Hashable:
        return self.shape, self.steps, self.iterations, tuple(node.key for node in self.body)

    @property
    def sums(self) -> int:
        """The most registers that one instruction needs for its operands."""
        own = {steps for steps in zip(*self.steps, strict=True) if any(steps)}
        return max([len(own), *(node.sums for node in self.body)])

    def stepped(self, depth: int, steps: Iterator[int]) -> "_Node":
        """The same inside one more loop, which `depth` others lie around."""
        if self.body:
            return replace(self, body=tuple(node.stepped(depth, steps) for node in self.body))
        own = tuple(itertools.islice(steps, len(self.values)))
        return replace(self, steps=(*self.steps[:depth], own, *self.steps[depth:]))


def roll_loops(program: MachineProgram) -> Listing:
    """A shorter program that gives the sequencer the same instructions, for the same layers."""
    config = program.config
    listing = [
        (op, task.layer) for task in program.tasks for op in (*task.prelude, task.instruction)
    ]
    if not config.scalar_unit:
        return listing
    instructions = [op for op, _ in listing]
    used = {register for op in instructions for register in _registers(op)}
    free = [r for r in range(FIRST_REGISTER, SCALAR_REGISTERS) if r not in used]
    if len(free) < _MAX_DEPTH + 2:
        return listing
    operand_count = sum(word_count(cls, config) for cls in ENGINE_INSTRUCTIONS.values())
    roller = _Roller(operand_count, len(free) - _MAX_DEPTH - 1)
    nodes = roller.roll(list(_leaves(listing, config)), 0)

    first_label = max((op.number for op in instructions if isinstance(op, Label)), default=-1) + 1
    writer = _Writer(free[:_MAX_DEPTH], free[_MAX_DEPTH:], first_label)
    rolled: Listing = []
    at, budget = 0, MAX_REPLAYED_WORDS
    for node in nodes:
        if node.body and node.executed <= budget:
            budget -= node.executed
            rolled += writer.write(node, 0)
        else:
            rolled += listing[at : at + node.instructions]
        at += node.instructions
    return rolled


def _registers(op: Instruction) -> list[int]:
    if isinstance(op, EngineInstruction):
        return [register for _, register in op.indexed]
    names = ("result", "left", "right", "base") if isinstance(op, ScalarInstruction) else ()
    return [getattr(op, name, 0) for name in names]


def _leaves(listing: Listing, config: Config) -> Iterator[_Node]:
    held: dict[type, list[int | None]] = {}
    shapes: dict[Hashable, int] = {}
    for at, (op, layer) in enumerate(listing):
        if isinstance(op, EngineInstruction):
            cls, words, taken = type(op), operand_words(op, config), indexed_words(op, config)
            old = held.get(cls, [0] * len(words))
            held[cls] = new = [None if k in taken else word for k, word in enumerate(words)]
            size = sum(b is None or a != b for a, b in zip(old, new, strict=True))
            size += len(op.after) + 1
            slots = [slot for slot in indexable(cls, config).values() if slot.word not in taken]
            for slot in slots:
                words[slot.word] >>= slot.bits
            yield _Node(
                shape=shapes.setdefault((cls, layer, op.after, op.indexed, *words), len(shapes)),
                values=tuple(slot.of(op) for slot in slots),
                names=tuple(slot.name for slot in slots),
                op=op,
                layer=layer,
                words=size,
                executed=size,
                works=True,
            )
        elif isinstance(op, ReadScalar) and not op.base:
            yield _Node(shape=replace(op, address=0), values=(op.address,), op=op, layer=layer)
        elif isinstance(op, Label | Branch):
            held = {cls: [None] * len(words) for cls, words in held.items()}
            yield _Node(shape=(op, at), op=op, layer=layer)
        else:
            yield _Node(shape=op, op=op, layer=layer)


@dataclass(frozen=True)
class _Roller:
    operand_words: int
    temporaries: int

    def roll(self, nodes: list[_Node], depth: int) -> list[_Node]:
        """Roll what `depth` loops lie around, again and again, as loops may repeat too."""
        for _ in range(_MAX_DEPTH - depth):
            before, nodes = len(nodes), list(self._pass(nodes, depth))
            if len(nodes) == before:
                break
        return nodes

    def _pass(self, nodes: list[_Node], depth: int) -> Iterator[_Node]:
        repeats = Repeats([node.key for node in nodes], [node.values for node in nodes])
        words = [0, *itertools.accumulate(node.words for node in nodes)]
        refused: dict[int, int] = {}
        at = 0
        while at < len(nodes):
            saved = [
                (words[at + period * iterations] - words[at + period], period, iterations)
                for period, iterations in repeats.at(at)
                if refused.get(period, 0) <= at and words[at + period] - words[at] < LOOP_WORDS
            ]
            for size, period, iterations in sorted(saved, reverse=True):
                first, second = nodes[at : at + period], nodes[at + period : at + 2 * period]
                if loop := self._loop(first, second, iterations, size, depth):
                    yield loop
                    at += period * iterations
                    break
                refused[period] = at + period
            else:
                yield nodes[at]
                at += 1

    def _loop(
        self, first: list[_Node], second: list[_Node], iterations: int, saved: int, depth: int
    ) -> _Node | None:
        """The loop that starts with these iterations, if it fits and costs under `saved` words."""
        steps = [
            b - a
            for one, other in zip(first, second, strict=True)
            for a, b in zip(one.values, other.values, strict=True)
        ]
        stepped = sum(map(bool, steps))
        # After the label, each engine is sent what differs on either way to it.
        resent = min(self.operand_words, sum(node.words for node in second))
        most = _LOOP_WORDS + _STEP_WORDS * stepped + resent
        likely = _LOOP_WORDS + len(set(steps) - {0}) + stepped + resent // 2
        if (
            likely >= saved
            or most + sum(node.words for node in first) > LOOP_WORDS
            or depth + max(node.height for node in first) >= _MAX_DEPTH
            or not any(node.works for node in first)
        ):
            return None
        stream = iter(steps)
        flat = [node.stepped(depth, stream) for node in first]
        if max(node.sums for node in flat) > self.temporaries:
            return None
        body = self.roll(flat, depth + 1)
        if most + sum(node.words for node in body) > LOOP_WORDS:
            body = flat
        return _Node(
            shape=None,
            values=tuple(value for node in body for value in node.values),
            words=most + sum(node.words for node in body),
            executed=iterations * (most + sum(node.executed for node in body)),
            instructions=iterations * sum(node.instructions for node in body),
            works=True,
            layer=first[0].layer,
            iterations=iterations,
            body=tuple(body),
            height=1 + max(node.height for node in body),
        )


class _Writer:
    """Writes loops out. A sum stays in its register until a loop begins or ends, or it is the one
    that has gone unused for longest."""

    def __init__(self, counters: list[int], temporaries: list[int], first_label: int) -> None:
        self._counters = counters
        self._scratch, *self._temporaries = temporaries
        self._labels = itertools.count(first_label)
        self._sums: dict[tuple[int, ...], int] = {}

    def write(self, node: _Node, depth: int) -> Iterator[tuple[Instruction, str]]:
        if node.op:
            yield from ((op, node.layer) for op in self._instruction(node, node.op))
            return
        counter, label = self._counters[depth], next(self._labels)
        yield Scalar(Operation.ADD, counter), node.layer
        yield Label(label), node.layer
        self._sums.clear()
        for inner in node.body:
            yield from self.write(inner, depth + 1)
        self._sums.clear()
        yield Scalar(Operation.ADD, counter, counter, immediate=1), node.layer
        yield Branch(label, Condition.LESS, counter, immediate=node.iterations), node.layer

    def _instruction(self, node: _Node, op: Instruction) -> Iterator[Instruction]:
        registers = {}
        for k, steps in enumerate(zip(*node.steps, strict=True)):
            if not any(steps):
                continue
            if steps not in self._sums:
                if len(self._sums) < len(self._temporaries):
                    register = self._temporaries[len(self._sums)]
                else:
                    register = self._sums.pop(next(iter(self._sums)))
                yield from self._sum(register, steps)
            else:
                register = self._sums.pop(steps)
            registers[k] = self._sums[steps] = register
        if registers and isinstance(op, EngineInstruction):
            added = ((node.names[k], register) for k, register in registers.items())
            op = replace(op, indexed=(*op.indexed, *added))
        elif registers and isinstance(op, ReadScalar):
            op = replace(op, base=registers[0])
        yield op

    def _sum(self, register: int, steps: tuple[int, ...]) -> Iterator[Instruction]:
        terms = [term for term in zip(self._counters, steps, strict=False) if term[1]]
        for k, (counter, step) in enumerate(terms):
            product = self._scratch if k else register
            yield Scalar(Operation.MULTIPLY, product, counter, immediate=wrapped(step))
            if k:
                yield Scalar(Operation.ADD, register, register, product)
