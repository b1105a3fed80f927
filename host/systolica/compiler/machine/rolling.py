"""Loop rerolling: repeated instructions become loops of the scalar unit, which shortens the code.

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
"""The first scalar register that loops may use. Those below belong to code generation."""
_MAX_DEPTH = 4
"""The most loops that are nested."""
_LOOP_OVERHEAD_WORDS = 4
"""The words that every loop adds: to clear its counter, its label, to count, and to branch."""
_STEP_WORDS = 4
"""The most that a stepped operand adds: a product, a sum, its own word and its successor's."""


@dataclass(frozen=True, kw_only=True)
class _Node:
    """An instruction `op`, or a loop that runs its `body` `iterations` times.

    Nodes of one `shape` differ only in `values`: the operands, called `names`, that a register can
    be added to. `steps` has the change in each value per iteration of each enclosing loop, the
    outermost first. `words` bounds the node's length in the code, and `executed_words` the words
    that the sequencer runs for it. Unrolled, it is `instructions` long.
    """

    shape: Hashable
    values: tuple[int, ...] = ()
    words: int = 1
    executed_words: int = 1
    instructions: int = 1
    uses_engines: bool = False
    op: Instruction | None = None
    layer: str = ""
    names: tuple[str, ...] = ()
    steps: tuple[tuple[int, ...], ...] = ()
    iterations: int = 1
    body: tuple["_Node", ...] = ()
    nesting: int = 0

    @property
    def key(self) -> Hashable:
        return self.shape, self.steps, self.iterations, tuple(node.key for node in self.body)

    @property
    def offset_registers(self) -> int:
        """The most registers that one instruction needs for its operands."""
        own = {steps for steps in zip(*self.steps, strict=True) if any(steps)}
        return max([len(own), *(node.offset_registers for node in self.body)])

    def stepped(self, depth: int, steps: Iterator[int]) -> "_Node":
        """This node inside a new loop at `depth`, in which its values change by `steps`."""
        if self.body:
            return replace(self, body=tuple(node.stepped(depth, steps) for node in self.body))
        own = tuple(itertools.islice(steps, len(self.values)))
        return replace(self, steps=(*self.steps[:depth], own, *self.steps[depth:]))


def roll_loops(program: MachineProgram) -> Listing:
    """List the program's instructions, with loops wherever they save words.

    The engines receive the same instructions as without loops, for the same layers.
    """
    listing, config = program.listing, program.config
    if not config.scalar_unit:
        return listing
    instructions = [op for op, _ in listing]
    used = {register for op in instructions for register in _registers(op)}
    free = [r for r in range(FIRST_REGISTER, SCALAR_REGISTERS) if r not in used]
    if len(free) < _MAX_DEPTH + 2:
        return listing
    operand_count = sum(word_count(cls, config) for cls in ENGINE_INSTRUCTIONS.values())
    roller = _Roller(operand_count, len(free) - _MAX_DEPTH - 1)
    nodes = roller.roll(list(_instruction_nodes(listing, config)), 0)

    first_label = max((op.number for op in instructions if isinstance(op, Label)), default=-1) + 1
    writer = _Writer(free[:_MAX_DEPTH], free[_MAX_DEPTH:], first_label)
    rolled: Listing = []
    at, budget = 0, MAX_REPLAYED_WORDS
    for node in nodes:
        if node.body and node.executed_words <= budget:
            budget -= node.executed_words
            rolled += writer.write(node, 0)
        else:
            rolled += listing[at : at + node.instructions]
        at += node.instructions
    return rolled


def _registers(op: Instruction) -> list[int]:
    """The scalar registers that `op` reads or writes."""
    if isinstance(op, EngineInstruction):
        return [register for _, register in op.indexed]
    names = ("result", "left", "right", "base") if isinstance(op, ScalarInstruction) else ()
    return [getattr(op, name, 0) for name in names]


def _instruction_nodes(listing: Listing, config: Config) -> Iterator[_Node]:
    """A node for each instruction. Its length counts only the operand words that change, as the
    engines keep the others; None stands for a word that is not known."""
    operand_registers: dict[type, list[int | None]] = {}
    shapes: dict[Hashable, int] = {}
    for at, (op, layer) in enumerate(listing):
        if isinstance(op, EngineInstruction):
            cls, words, taken = type(op), operand_words(op, config), indexed_words(op, config)
            old = operand_registers.get(cls, [0] * len(words))
            operand_registers[cls] = new = [
                None if k in taken else word for k, word in enumerate(words)
            ]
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
                executed_words=size,
                uses_engines=True,
            )
        elif isinstance(op, ReadScalar) and not op.base:
            yield _Node(shape=replace(op, address=0), values=(op.address,), op=op, layer=layer)
        elif isinstance(op, Label | Branch):
            operand_registers = {
                cls: [None] * len(words) for cls, words in operand_registers.items()
            }
            yield _Node(shape=(op, at), op=op, layer=layer)
        else:
            yield _Node(shape=op, op=op, layer=layer)


@dataclass(frozen=True)
class _Roller:
    """Finds loops. `operand_words` counts the operand words of all engines, and `temporaries` the
    registers that can hold offsets."""

    operand_words: int
    temporaries: int

    def roll(self, nodes: list[_Node], depth: int) -> list[_Node]:
        """Roll nodes that lie inside `depth` loops. The new loops may repeat too, so repeat."""
        for _ in range(_MAX_DEPTH - depth):
            before, nodes = len(nodes), list(self._roll_once(nodes, depth))
            if len(nodes) == before:
                break
        return nodes

    def _roll_once(self, nodes: list[_Node], depth: int) -> Iterator[_Node]:
        """From each position, take the loop that saves the most words, if there is one."""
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
        most = _LOOP_OVERHEAD_WORDS + _STEP_WORDS * stepped + resent
        likely = _LOOP_OVERHEAD_WORDS + len(set(steps) - {0}) + stepped + resent // 2
        if (
            likely >= saved
            or most + sum(node.words for node in first) > LOOP_WORDS
            or depth + max(node.nesting for node in first) >= _MAX_DEPTH
            or not any(node.uses_engines for node in first)
        ):
            return None
        stream = iter(steps)
        flat = [node.stepped(depth, stream) for node in first]
        if max(node.offset_registers for node in flat) > self.temporaries:
            return None
        body = self.roll(flat, depth + 1)
        if most + sum(node.words for node in body) > LOOP_WORDS:
            body = flat
        return _Node(
            shape=None,
            values=tuple(value for node in body for value in node.values),
            words=most + sum(node.words for node in body),
            executed_words=iterations * (most + sum(node.executed_words for node in body)),
            instructions=iterations * sum(node.instructions for node in body),
            uses_engines=True,
            layer=first[0].layer,
            iterations=iterations,
            body=tuple(body),
            nesting=1 + max(node.nesting for node in body),
        )


class _Writer:
    """Writes loops as instructions. An operand's offset stays in its register until a loop begins
    or ends, or until it is the least recently used and its register is needed."""

    def __init__(self, counters: list[int], temporaries: list[int], first_label: int) -> None:
        self._counters = counters
        self._scratch, *self._temporaries = temporaries
        self._labels = itertools.count(first_label)
        self._offsets: dict[tuple[int, ...], int] = {}

    def write(self, node: _Node, depth: int) -> Iterator[tuple[Instruction, str]]:
        if node.op:
            yield from ((op, node.layer) for op in self._instruction(node, node.op))
            return
        counter, label = self._counters[depth], next(self._labels)
        yield Scalar(Operation.ADD, counter), node.layer
        yield Label(label), node.layer
        self._offsets.clear()
        for inner in node.body:
            yield from self.write(inner, depth + 1)
        self._offsets.clear()
        yield Scalar(Operation.ADD, counter, counter, immediate=1), node.layer
        yield Branch(label, Condition.LESS, counter, immediate=node.iterations), node.layer

    def _instruction(self, node: _Node, op: Instruction) -> Iterator[Instruction]:
        """`op` with its stepped operands indexed, after the code that computes their offsets."""
        registers = {}
        for k, steps in enumerate(zip(*node.steps, strict=True)):
            if not any(steps):
                continue
            if steps not in self._offsets:
                if len(self._offsets) < len(self._temporaries):
                    register = self._temporaries[len(self._offsets)]
                else:
                    register = self._offsets.pop(next(iter(self._offsets)))
                yield from self._compute_offset(register, steps)
            else:
                register = self._offsets.pop(steps)
            registers[k] = self._offsets[steps] = register
        if registers and isinstance(op, EngineInstruction):
            added = ((node.names[k], register) for k, register in registers.items())
            op = replace(op, indexed=(*op.indexed, *added))
        elif registers and isinstance(op, ReadScalar):
            op = replace(op, base=registers[0])
        yield op

    def _compute_offset(self, register: int, steps: tuple[int, ...]) -> Iterator[Instruction]:
        """Set `register` to the sum of each enclosing loop's counter times its step."""
        terms = [term for term in zip(self._counters, steps, strict=False) if term[1]]
        for k, (counter, step) in enumerate(terms):
            product = self._scratch if k else register
            yield Scalar(Operation.MULTIPLY, product, counter, immediate=wrapped(step))
            if k:
                yield Scalar(Operation.ADD, register, register, product)
