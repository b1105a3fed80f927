"""Random legal instructions for the engines."""

import random
from dataclasses import replace

from systolica_hdl.isa import (
    FLOAT_TERMS,
    INT32_MAX,
    INT32_MIN,
    Activate,
    Arithmetic,
    Channels,
    Element,
    Function,
    Link,
    MatrixMultiply,
    ReadHostMemory,
    ReadWeights,
    Receive,
    Reduction,
    Rounding,
    Segment,
    Send,
    Space,
    Term,
    Vectors,
    WriteHostMemory,
)
from systolica_hdl.isa.footprint import footprint
from systolica_hdl.isa.geometry import column_segments
from systolica_hdl.isa.rules import operand_rules

ROWS = 48
"""Accumulator rows in play. They straddle a bank boundary."""


class Instructions:
    """Draws instructions that stay inside small areas, so that they often meet."""

    def __init__(self, config, seed, *, table=True):
        self.config, self.random, self.table = config, random.Random(seed), table
        self.n, self.size = config.lanes, config.array_size
        self.floats = config.has_float_lanes
        self.area = min(config.buffer_bytes // 2, 64 * config.row_bytes)
        highest = config.buffer_bytes - self.area - 16 * self.n  # four rows of int32 follow it
        self.base = self.random.choice([0, highest, self.random.randrange(highest)])
        boundary = self.random.randint(1, 3) * config.bank_rows
        self.first_row = min(max(0, boundary - ROWS // 2), config.accumulator_rows - ROWS)
        self.memory_bytes = max(
            self.area + 4 * self.n * ROWS, 64 * config.weight_pitch(config.operand_bytes), 5000
        )

    def count(self, most):
        return self.random.choice([1, self.random.randint(1, most), self.random.randint(1, most)])

    def address(self):
        return self.base + self.random.randrange(self.area)

    def stride(self):
        return self.random.choice([0, 1, self.n, self.random.randint(-2 * self.n, 4 * self.n)])

    def int32(self):
        bits = self.random.choice([3, 8, 16, 24, 31])
        extreme = self.random.choice([INT32_MIN, INT32_MAX, 1 << 30, 0, -1, 1])
        return self.random.choice([extreme, *(self.random.randrange(-1 << bits, 1 << bits),) * 4])

    def transfer(self):
        r = self.random
        cls = r.choice([ReadHostMemory, WriteHostMemory])
        size = r.choice([self.count(20), self.count(self.area // 2)])
        counts = (self.count(4), self.count(3))
        source = (self.stride(), self.stride()) if cls is WriteHostMemory else None
        apart = (size + r.randrange(9), (size + 8) * counts[0] + r.randrange(9))
        return [
            cls(
                segment=r.choice(list(Segment)[2 if cls is WriteHostMemory else 0 :]),
                offset=r.choice([r.randrange(self.memory_bytes), 4096 - r.randrange(200)]),
                address=self.address(),
                size=size,
                counts=counts,
                buffer_strides=source or apart,
                memory_strides=apart if source else (abs(self.stride()), abs(self.stride())),
            )
        ]

    def product(self):
        r, n = self.random, self.n
        depthwise = r.random() < 0.4
        depth, width = self.count(self.size * (1 if depthwise else 3)), self.count(2 * n + 1)
        kernel = (self.count(3), self.count(2))
        floating, columns = self.config.bfloat16 and r.random() < 0.6, {}
        paired = self.config.int8_pairs and not (floating or depthwise) and r.random() < 0.6
        if self.config.transposer and r.random() < 0.3:
            depth += -depth % self.size
            columns = {"transposed": True, "from_buffer": True, "width": self.count(4 * n)}
        elif self.config.packed_weights and not (floating or paired) and r.random() < 0.4:
            columns = {"packed": True, "packed_rows": self.count(40)}
            columns["packed_bits"] = r.choice([0, r.randint(1, 8)])
        window = {}
        if r.random() < 0.6:
            window = {
                "x_start": r.randint(-2 * n, n),
                "y_start": r.randint(-n, n),
                "x_limit": r.randint(0, 5 * n),
                "y_limit": r.randint(0, 5 * n),
            }
        if self.config.line_buffers and depthwise and not floating and r.random() < 0.6:
            number, rows = column_segments(self.size)
            depth = min(r.choice([depth, self.size]), number * rows)
            lines = r.randrange(-(-depth // rows))
            window |= {
                "multiline": True,
                "fill": (r.randrange(min(rows, depth - lines * rows)), lines),
            }
        weights = ReadWeights(
            from_buffer=r.random() < 0.5,
            segment=r.choice(list(Segment)),
            offset=r.randrange(16) * self.config.weight_port_bytes,
            address=self.address(),
            strides=(self.stride(), self.stride()),
            depth=depth,
            runs=kernel[0] * kernel[1] * -(-width // n),
            floating=floating,
            paired=paired,
            **self.coding(),
        )
        product = MatrixMultiply(
            address=self.address(),
            accumulator=self.first_row + r.randrange(ROWS),
            accumulate=r.random() < 0.5,
            depthwise=depthwise,
            floating=floating,
            paired=paired,
            byte_shift=r.choice([0, 0, 1, 2, 3]) * self.config.wide_operands,
            counts=(self.count(9), self.count(3), self.count(2)),
            depth=depth,
            width=width,
            strides=(self.stride(), self.stride(), self.stride()),
            group_stride=self.stride(),
            kernel=kernel,
            kernel_strides=(self.stride(), self.stride()),
            **window,
            **self.coding(),
        )
        return [replace(weights, **columns), product]

    def coding(self):
        zero_point = self.random.choice([0, self.random.randint(-256, 255)])
        return {"unsigned": self.random.random() < 0.5, "zero_point": zero_point}

    def vectors(self):
        r = self.random
        if r.random() < 0.4:
            return Vectors(
                space=Space.ACCUMULATORS,
                address=self.first_row + r.randrange(ROWS),
                strides=[r.randint(-1, 2) for _ in range(4)],
                group_stride=r.randint(0, 5),
            )
        return Vectors(
            address=self.address(),
            element=r.choice(list(Element)[: None if self.floats else Element.FLOAT32]),
            broadcast=r.random() < 0.2,
            strides=[self.stride() for _ in range(4)],
            group_stride=self.stride(),
        )

    def activate(self, follows=None):
        """One of its operands is the result of the `activate` that it `follows`, if any."""
        r = self.random
        counts, width = [self.count(most) for most in (5, 2, 2, 2)], self.count(2 * self.n + 1)
        operands = [self.vectors(), self.vectors()]
        if follows and follows.result.space != Space.TABLE and r.random() < 0.9:
            counts, width = follows.counts, follows.width
            operands[r.random() < 0.3] = follows.result
        reduction, reduced = r.choice([Reduction.NONE, *Reduction]), r.randint(1, 4)
        result = replace(self.vectors(), broadcast=False)
        if self.table and r.random() < 0.1:
            result = Vectors(space=Space.TABLE, address=r.randrange(256))
        step = self.n * result.element.bytes if result.space == Space.BUFFER else 1
        strides = []
        for loop, count in enumerate(counts):
            inside = reduction != Reduction.NONE and loop < reduced
            strides.append(0 if inside else step)
            step *= 1 if inside else count
        roundings = list(Rounding)[: 4 if self.config.float_requantization else 3]
        functions = [Function.NONE] * 4 + [Function.LEADING_ZEROS] + [Function.LOOKUP] * self.table
        clamp = {"low": self.int32(), "high": self.int32()} if r.random() < 0.3 else {}
        op = Activate(
            source=operands[0],
            second=operands[1],
            result=replace(result, strides=strides, group_stride=step),
            channel_address=self.address(),
            short_biases=self.config.short_biases and r.random() < 0.4,
            channels=r.choice([Channels.NONE, *Channels]),
            width=width,
            counts=counts,
            reduction=reduction,
            reduced_loops=reduced,
            multiplier=self.int32(),
            shift=r.choice([0, r.randrange(64), r.randrange(24, 44)]),
            rounding=r.choice(roundings),
            term=r.choice([Term.NONE] * 3 + list(Term)),
            function=r.choice(functions),
            bias=self.int32(),
            offset=r.choice([0, self.int32()]),
            **clamp,
        )
        return [self.in_floats(op) if self.floats and r.random() < 0.6 else op]

    def in_floats(self, op):
        r = self.random
        terms = {
            name: r.choice([neutral, neutral, r.gauss(0, 4), r.gauss(0, 4), 0.0, self.int32()])
            for name, neutral in FLOAT_TERMS.items()
        }
        return replace(
            op,
            arithmetic=r.choice([Arithmetic.FLOAT] * 3 + [Arithmetic.FROM_INTEGER]),
            function=r.choice([op.function] * 4 + list(Function)[Function.TO_INTEGER :]),
            **terms,
        )

    def fits(self, instructions):
        """Whether they are legal, stay inside the areas, and write nothing that they read."""
        areas = {
            "buffer": (self.base, self.base + self.area),
            "accumulators": (self.first_row, self.first_row + ROWS),
            "table": (0, 256),
        }
        reads, writes = [], []
        for op in instructions:
            if any(broken for broken, _ in operand_rules(op.engine, op, self.config)):
                return False
            read, written = footprint(op, self.config)
            if isinstance(op, MatrixMultiply):  # it may add to its own rows
                read = [region for region in read if region not in written]
            reads, writes = reads + read, writes + written
        for region in reads + writes:
            low, high = areas.get(region.key, (0, self.memory_bytes))
            if region.start < low or region.stop > high:
                return False
        return not any(meet(read, write) for read in reads for write in writes)

    def exchange(self):
        """What is sent one way comes back from the other."""
        link, size = self.random.choice(list(Link)), self.count(self.area // 4)
        return [
            Send(link=link, address=self.address(), size=size),
            Receive(link=link.opposite, address=self.address(), size=size),
        ]

    def fitting(self, draw):
        while not self.fits(instructions := draw()):
            pass
        return instructions


def meet(a, b):
    return a.key == b.key and a.start < b.stop and b.start < a.stop
