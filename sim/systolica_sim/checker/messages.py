"""Whether each send of a slice has its receive."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from systolica_hdl.isa import Engine, Link, Message
from systolica_hdl.topology import Topology

from .dynamic import DynamicInstruction, Problem


def mismatches(
    programs: Sequence[list[DynamicInstruction]], topology: Topology
) -> Iterator[tuple[int, Problem]]:
    """The first message at each port whose counterpart is missing, or has another size."""
    messages: dict[tuple[int, Engine, Link], list[tuple[DynamicInstruction, int]]] = defaultdict(
        list
    )
    for chip, program in enumerate(programs):
        for instruction in program:
            if isinstance(op := instruction.op, Message):
                messages[chip, op.engine, op.link].append((instruction, op.size))
    for (chip, engine, link), local in messages.items():
        side = link.name.lower()
        if (neighbour := topology.neighbour(chip, link)) is None:
            first, _ = local[0]
            yield chip, first.problem("link", f"has no neighbour to the {side}")
            continue
        other = Engine.RECEIVE if engine == Engine.SEND else Engine.SEND
        remote_sizes = (size for _, size in messages.get((neighbour, other, link.opposite), ()))
        for (instruction, size), remote_size in zip(
            local, itertools.chain(remote_sizes, [0]), strict=False
        ):
            if size != remote_size:
                remote = f"its {side} neighbour {other.name.lower()}s {remote_size}"
                yield chip, instruction.problem("link", f"has {size} bytes where {remote}")
                break
