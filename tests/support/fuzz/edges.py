"""Random instructions, moved to the very edge of a memory and one step over it."""

from dataclasses import replace

from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    Activate,
    Halt,
    MatrixMultiply,
    ReadHostMemory,
    ReadWeights,
    WriteHostMemory,
    encode,
)
from systolica_sim.device import Image
from tests.support.chips import ending
from tests.support.fuzz.instructions import Instructions

ADDRESSES = {
    ReadHostMemory: ("address", "offset"),
    WriteHostMemory: ("address", "offset"),
    ReadWeights: ("address", "offset"),
    MatrixMultiply: ("address", "accumulator"),
    Activate: ("source", "second", "result", "channel_address"),
}


def moved(op, name, distance):
    if isinstance(operand := getattr(op, name), int):
        return replace(op, **{name: operand + distance})
    return replace(op, **{name: replace(operand, address=operand.address + distance)})


def at_the_edge(golden, seed):
    """Two programs that differ by one step of one address, of which `golden` halts only the first.
    There are none if that address has no effect, or reaches the end of its field first."""
    config = golden.config
    draw = Instructions(config, seed)
    r, size = draw.random, draw.memory_bytes
    ops = draw.fitting(r.choice([draw.transfer, draw.product, draw.product, draw.activate]))
    index = r.randrange(len(ops))
    name, step = r.choice(ADDRESSES[type(ops[index])]), r.choice([-1, 1])
    if name == "offset" and isinstance(ops[index], ReadWeights):
        step *= config.weight_port_bytes

    def image(steps):
        program = [moved(op, name, steps * step) if k == index else op for k, op in enumerate(ops)]
        windows = dict.fromkeys(("input_bytes", "output_bytes", "work_bytes"), size)
        return Image(code=encode([*program, Halt()], config), constants=bytes(size), **windows)

    def halts(steps):
        try:
            return ending(golden, image(steps)) is None
        except SystolicaError:  # the encoder's
            return False

    inside, outside = 0, max(size, config.buffer_bytes)
    if halts(outside):
        return []
    while outside - inside > 1:
        middle = (inside + outside) // 2
        inside, outside = (middle, outside) if halts(middle) else (inside, middle)
    try:
        return [image(inside), image(outside)]
    except SystolicaError:
        return []
