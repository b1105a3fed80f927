"""Random legal programs over the whole instruction set.

A program is a list of steps between a prologue and an epilogue. Any step can be left out.
"""

import itertools
from collections import namedtuple
from dataclasses import replace

import numpy as np

from systolica_hdl.isa import (
    Activate,
    Branch,
    Condition,
    Element,
    Halt,
    Interrupt,
    Label,
    Nop,
    Operation,
    ReadHostMemory,
    ReadScalar,
    Scalar,
    Segment,
    Space,
    Sync,
    Vectors,
    WriteHostMemory,
    encode,
    unrolled,
)
from systolica_hdl.isa.fields import indexable
from systolica_hdl.isa.footprint import footprint
from systolica_sim.device import Image
from tests.support.fuzz.instructions import ROWS, Instructions, meet

DATA_REGISTERS = range(1, 12)
INDEX_REGISTER = 12
"""Those above it count the turns of loops."""
FAR = 1 << 32
TILE_SHAPE = ("depth", "runs", "width", "kernel[0]")
Extent = namedtuple("Extent", "key start stop")


class Generator(Instructions):
    """With `linked`, the program is for a chip whose links lead back to itself. With `far`, the
    input goes on above 4 GiB, and so the windows after it lie there too."""

    def __init__(self, config, seed, *, table=True, linked=False, far=False):
        super().__init__(config, seed, table=table)
        self.linked, self.far, self.labels = linked, far, itertools.count()

    def steps(self, count, depth=0):
        steps = []
        for _ in range(count):
            is_chain = self.random.random() < 0.08
            steps += [[op] for op in self.chain()] if is_chain else [self.step(depth)]
        return steps

    def step(self, depth):
        r = self.random
        if r.random() < 0.08:
            return [r.choice([Nop, Sync, Interrupt])()]
        if self.config.scalar_unit and r.random() < 0.35:
            nested = [self.loop, self.skip] * (depth < 3)
            return r.choice([self.arithmetic, self.indexed, *nested])(depth)
        return self.work()

    def chain(self):
        """Vector instructions that read results which are still in the lanes."""
        ops = self.fitting(self.activate)
        for _ in range(self.random.randint(1, 3)):
            ops.extend(self.fitting(lambda: self.activate(follows=self.random.choice(ops))))
        return ops

    def work(self):
        kinds = [self.transfer, self.product, self.activate]
        return self.fitting(self.random.choice(kinds + [self.exchange] * self.linked))

    def register(self):
        return self.random.choice([0, *DATA_REGISTERS])

    def operands(self):
        return self.register(), self.register(), self.int32()

    def small(self, mask):
        return Scalar(Operation.AND, INDEX_REGISTER, self.register(), immediate=mask)

    def arithmetic(self, depth):
        r = self.random
        step = [Sync(), self.small(7)]
        step.append(ReadScalar(self.register(), INDEX_REGISTER, self.base + r.randrange(64)))
        for _ in range(4):
            operation = Operation(r.randrange(Operation.INDEX))
            step.append(Scalar(operation, self.register(), *self.operands()))
        entries = r.choice([4, 1 << 30])
        return [
            *step,
            Scalar(Operation.SUBTRACT, INDEX_REGISTER, INDEX_REGISTER, immediate=4),
            Scalar(Operation.INDEX, self.register(), INDEX_REGISTER, immediate=entries),
        ]

    def indexed(self, depth):
        """Work with an operand that the data move by 0 to 3."""
        while True:
            *first, op = self.work()
            names = [name for name in indexable(type(op), self.config) if name not in TILE_SHAPE]
            op = replace(op, indexed=((self.random.choice(names), INDEX_REGISTER),))
            if all(self.fits([*first, self.resolved(op, value)]) for value in range(4)):
                return [Sync(), self.small(3), *first, op, Sync()]

    def resolved(self, op, value):
        code = encode([Scalar(Operation.ADD, INDEX_REGISTER, immediate=value), op], self.config)
        return next(unrolled(code, self.config)).instruction

    def body(self, depth):
        return itertools.chain(*self.steps(self.random.randint(0, 2), depth + 1))

    def loop(self, depth):
        label, turn = next(self.labels), INDEX_REGISTER + 1 + depth
        condition = self.random.choice([Condition.NOT_EQUAL, Condition.LESS])
        return [
            *(Sync(), Scalar(Operation.AND, turn), Label(label), *self.body(depth)),
            *(Sync(), Scalar(Operation.ADD, turn, turn, immediate=1)),
            Branch(label, condition, turn, immediate=self.random.randint(1, 3)),
        ]

    def skip(self, depth):
        label = next(self.labels)
        branch = Branch(label, self.random.choice(list(Condition)), *self.operands())
        return [Sync(), branch, *self.body(depth), Sync(), Label(label)]

    def rows(self, first):
        return Vectors(space=Space.ACCUMULATORS, address=self.first_row + first, strides=(1,))

    @property
    def spare(self):
        """Four rows of int32, just past the buffer's area."""
        return Vectors(address=self.base + self.area, element=Element.INT32, strides=(4 * self.n,))

    def prologue(self):
        """Give every memory in play a known value."""
        yield ReadHostMemory(segment=Segment.INPUT, address=self.base, size=self.area)
        for first in range(0, ROWS, 4):
            yield ReadHostMemory(offset=first * 29, address=self.spare.address, size=16 * self.n)
            yield Activate(source=self.spare, result=self.rows(first), counts=(4,), width=self.n)
        if self.table:
            yield Activate(
                source=Vectors(address=self.base, element=Element.INT32, strides=(1,)),
                result=Vectors(space=Space.TABLE, strides=(1,)),
                counts=(256,),
            )
        if self.config.scalar_unit:
            yield Sync()
            yield from (ReadScalar(k, address=self.base + 5 * k) for k in DATA_REGISTERS)

    def epilogue(self):
        """Copy the areas and the registers to the second half of the output segment."""
        offset = self.memory_bytes

        def store(address, size):
            nonlocal offset
            offset += size
            return WriteHostMemory(
                segment=Segment.OUTPUT, offset=offset - size, address=address, size=size
            )

        yield store(self.base, self.area)
        for first in range(0, ROWS, 4):
            yield Activate(source=self.rows(first), result=self.spare, counts=(4,), width=self.n)
            yield store(self.spare.address, 16 * self.n)
        for register in DATA_REGISTERS if self.config.scalar_unit else ():
            indexed = (("offset", register),)
            yield Activate(source=self.spare, result=self.spare, multiplier=0, indexed=indexed)
            yield store(self.spare.address, 4)
        yield Halt()

    def spread(self, op):
        """With `far`, most of the input's readers take its upper part."""
        if self.far and getattr(op, "segment", None) == Segment.INPUT and op.offset % 3:
            return replace(op, offset_high=1)
        return op

    def image(self, steps):
        program = [*self.prologue(), *map(self.spread, itertools.chain(*steps)), *self.epilogue()]
        return Image(
            code=encode(with_waits(program, self.config), self.config),
            constants=self.bytes(0),
            input_bytes=self.memory_bytes + FAR * self.far,
            output_bytes=2 * self.memory_bytes + 4 * len(DATA_REGISTERS),
            work_bytes=self.memory_bytes,
        )

    def bytes(self, seed):
        """Mostly random, with stretches of the extreme values."""
        rng = np.random.default_rng([seed, self.base])
        data = rng.integers(0, 256, self.memory_bytes, np.uint8)
        if self.floats:  # most bytes make a moderate exponent, whichever operand they fall in
            moderate = rng.choice(np.uint8([0x3E, 0x3F, 0x40, 0x41, 0xBE, 0xBF, 0xC0]), len(data))
            data = np.where(rng.random(len(data)) < 0.9, moderate, data)
        for value in (0x00, 0x80, 0xFF, 0x7F):
            start = rng.integers(self.area)
            data[start : start + self.area // 16] = value
        return data.tobytes()


def with_waits(instructions, config):
    """Make each instruction wait for the latest on every other engine that it may clash with.

    A `sync` comes before each label and branch, so no wait need cross one.
    """
    history, program = {}, []
    for instruction in instructions:
        if isinstance(instruction, Label | Branch):
            history = {}
        if hasattr(instruction, "engine"):
            reads, writes = (
                [Extent(region.key, region.start, region.stop) for region in regions]
                for regions in footprint(instruction, config)
            )
            after = []
            for engine, earlier in history.items():
                if engine == instruction.engine:
                    continue
                for distance, (read, written) in enumerate(reversed(earlier), 1):
                    pairs = ((writes, read + written), (reads, written))
                    if any(meet(a, b) for ours, theirs in pairs for a in ours for b in theirs):
                        after.append((engine, distance))
                        break
            history.setdefault(instruction.engine, []).append((reads, writes))
            instruction = replace(instruction, after=tuple(after))
        program.append(instruction)
    return program
