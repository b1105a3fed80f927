"""Programs for the scalar unit, and a chip that runs them."""

import random
from functools import cache

import numpy as np

from systolica_hdl.config import load_config
from systolica_hdl.isa import (
    INT32_MAX,
    INT32_MIN,
    Activate,
    Branch,
    Condition,
    Element,
    Engine,
    Halt,
    Label,
    Operation,
    ReadHostMemory,
    ReadScalar,
    Scalar,
    Segment,
    Sync,
    Vectors,
    WriteHostMemory,
    encode,
)
from systolica_sim.device import Image
from systolica_sim.rtl.amaranth_backend import AmaranthChip

CONFIG = load_config("tiny", array_size=2, buffer_bytes=1024, scalar_unit=True, compact_code=False)
TABLE = np.random.default_rng(0).integers(0, 256, (20, 12), np.uint8)
EDGES = (0, 1, -1, 31, 32, INT32_MAX, INT32_MIN)


@cache
def rtl():
    return AmaranthChip(CONFIG, max_cycles=20_000)


def image(*program, code=None):
    code = encode([*program, Halt()], CONFIG) if code is None else code
    return Image(code=code, constants=TABLE.tobytes(), input_bytes=64, output_bytes=256)


def run(device, image, numbers=()):
    """The output segment, and the measurement."""
    device.load(image)
    device.write(Segment.INPUT, np.array(numbers, "<i4").tobytes())
    measurement = device.run()
    return device.read(Segment.OUTPUT), measurement


def add(register, amount):
    return Scalar(Operation.ADD, register, register, immediate=amount)


def lookup(rows):
    """For each number in the input, that row of `TABLE` to the output."""
    entries, size = TABLE.shape
    return [
        ReadHostMemory(segment=Segment.INPUT, size=4 * rows),
        Sync(),
        Label(0),
        ReadScalar(1, base=2),
        Scalar(Operation.INDEX, 1, 1, immediate=entries),
        Scalar(Operation.MULTIPLY, 1, 1, immediate=size),
        ReadHostMemory(address=64, size=size, indexed=(("offset", 1), ("address", 3))),
        add(2, 4),
        add(3, size),
        Branch(0, Condition.LESS, 2, immediate=4 * rows),
        WriteHostMemory(
            segment=Segment.OUTPUT, address=64, size=size * rows, after=((Engine.LOAD, 1),)
        ),
    ]


def dump(registers):
    """Registers to the output, as int32: `activate` adds each to a product with 0."""
    for at, register in enumerate(registers):
        result = Vectors(address=512 + 4 * at, element=Element.INT32)
        yield Activate(result=result, multiplier=0, indexed=(("offset", register),))
    size, after = 4 * len(registers), ((Engine.VECTOR, 1),)
    yield WriteHostMemory(segment=Segment.OUTPUT, address=512, size=size, after=after)


def random_program(seed):
    """Nested loops and branches on the data, around arithmetic that r7 keeps a digest of."""
    rng, labels = random.Random(seed), iter(range(1000))

    def operands():
        immediate = rng.choice((*EDGES, rng.randint(INT32_MIN, INT32_MAX)))
        return rng.randrange(8), rng.randrange(8), immediate

    def block(depth):
        for _ in range(4):
            kind, label, result = rng.random(), next(labels), rng.randrange(7)
            if depth < 2 and kind < 0.3:
                yield from (Scalar(Operation.AND, 15 - depth), Label(label), *block(depth + 1))
                yield add(15 - depth, 1)
                yield Branch(label, Condition.NOT_EQUAL, 15 - depth, immediate=rng.randint(1, 3))
            elif depth < 3 and kind < 0.5:
                yield Branch(label, rng.choice(list(Condition)), *operands())
                yield from (*block(3), Label(label))
            elif kind < 0.6:
                yield Scalar(Operation.AND, 8, rng.randrange(8), immediate=31)
                yield ReadScalar(result, 8, rng.randrange(29))
            else:
                yield Scalar(Operation(rng.randrange(Operation.INDEX)), result, *operands())
            yield Scalar(Operation.MULTIPLY, 7, 7, immediate=31)
            yield Scalar(Operation.ADD, 7, 7, result, 1)

    seeds = [ReadScalar(register, address=4 * register) for register in range(1, 7)]
    return [ReadHostMemory(size=64), Sync(), *seeds, *block(0), *dump((1, 2, 7))]
