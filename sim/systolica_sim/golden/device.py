"""The golden model as a device: it runs a program's instructions one after the other."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    WORD_BYTES,
    Activate,
    Endless,
    EngineInstruction,
    Fault,
    Halt,
    IllegalWord,
    Instruction,
    Link,
    Located,
    MatrixMultiply,
    Message,
    ReadHostMemory,
    ReadWeights,
    ScalarInstruction,
    Segment,
    Send,
    Space,
    Transfer,
    follow,
)
from systolica_hdl.isa.encoding import Memo
from systolica_hdl.isa.links import link_words
from systolica_hdl.isa.rules import operand_rules

from ..device import ChipFault, Device, Hang, Image, Progress
from ..tiles import MissingWeights, TileQueue, WrongTile
from .matrix import multiply, read_weights
from .memory import InstructionFault, Memory, blocks, external, on_chip, signed
from .vector import activate

MAX_ITERATIONS = 1 << 36
"""An `activate` with more iterations than this is reported as a hang: no simulation would end."""

_PROGRESS_INTERVAL = 256


class LinkBuffers(NamedTuple):
    """The bytes in flight from a chip and to it, at each port that has a neighbour."""

    sent: dict[Link, bytearray]
    arriving: dict[Link, bytearray]


@dataclass
class _Decoded:
    """What earlier runs have found out about a program, which saves decoding it again."""

    program: list[Located] = field(default_factory=list)
    """All its instructions as they run, if they cannot depend on the data."""
    memo: Memo = field(default_factory=dict)
    legal: dict[int, Instruction] = field(default_factory=dict)
    """The instruction that last passed the rules, at each program counter."""


class Golden(Device):
    """Runs instructions in program order, as if each waited for all that came before it.

    So it cannot see a missing dependency, or a deadlock on a full queue: the checker finds those.
    The on-chip memories start with garbage made from `seed`, and keep their contents between runs.
    """

    name = "golden"
    received: list[bytes] | None = None
    """If it is a list, each `receive` appends its bytes."""

    def __init__(self, config: Config, *, seed: int = 0) -> None:
        super().__init__(config)
        self._memories = on_chip(config, seed)
        self._segments: dict[Segment, Memory] = {}
        self._code, self._entry = b"", range(0)
        self._programs: dict[range, _Decoded] = {}
        """What is known of each part of the code that has been entered."""

    def load(self, image: Image) -> None:
        self._segments = {segment: external(segment, image.size(segment)) for segment in Segment}
        self.write(Segment.CONSTANTS, image.constants)
        if image.code != self._code:
            self._code, self._programs = image.code, {}
        self.enter(range(len(image.code)))

    def enter(self, code: range) -> None:
        self._entry = code

    def write(self, segment: Segment, data: bytes, offset: int = 0) -> None:
        memory = self._segments[segment].data
        if not 0 <= offset <= len(memory) - len(data):
            raise SystolicaError(
                f"{len(data)} bytes at offset {offset} do not fit the {segment.name.lower()} "
                f"segment, of {len(memory)}"
            )
        memory[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def read(self, segment: Segment) -> bytes:
        return self._segments[segment].data.tobytes()

    def run(self, progress: Progress | None = None) -> None:
        for _, wait in self.execute(progress, None):
            raise Hang(wait)

    def execute(
        self, progress: Progress | None, ports: LinkBuffers | None
    ) -> Iterator[tuple[int, str]]:
        """Run the program, as a coroutine. Whenever it waits for a link, it yields how many
        instructions have retired and what it waits for."""
        fifo = TileQueue[np.ndarray](self.config)
        known = self._programs.setdefault(self._entry, _Decoded())
        for retired, located in enumerate(known.program or self._follow(known)):
            if progress and retired % _PROGRESS_INTERVAL == 0:
                progress(retired)
            try:
                if isinstance(op := located.instruction, Message):
                    while not self._try_message(op, ports):
                        link = f"the {op.link.name.lower()} link"
                        yield retired, f"{op.mnemonic} at word {located.pc} waits for {link}"
                self._run_instruction(op, fifo)
            except InstructionFault as fault:
                raise ChipFault(fault.fault, located.pc, str(fault)) from None
            except WrongTile as wrong:
                raise ChipFault(Fault.TILE_SHAPE, located.pc, f"the product {wrong}") from None
            except MissingWeights as missing:
                raise Hang(f"matrix_multiply at word {located.pc} waits for {missing}") from None

    def _follow(self, known: _Decoded) -> Iterator[Located]:
        """Decode the program as it runs, and cache it if it reads no scalar from the buffer."""
        program: list[Located] = []
        reads: list[int] = []

        def read(address: int) -> int:
            reads.append(address)
            return int(self._memories[Space.BUFFER].view(address, [], 1, "<i4")[0])

        code = self._code[self._entry.start : self._entry.stop]
        for located in _legal_instructions(code, self.config, read, known):
            program.append(located)
            yield located
        known.program = [] if reads else program

    def _run_instruction(self, op: Instruction, fifo: TileQueue[np.ndarray]) -> None:
        match op:
            case Transfer():
                self._transfer(op)
            case ReadWeights():
                memory = (
                    self._memories[Space.BUFFER] if op.from_buffer else self._segments[op.segment]
                )
                fifo.push(op, read_weights(op, memory, self.config))
            case MatrixMultiply():
                weights = np.concatenate([supplied[rows] for supplied, rows in fifo.pop(op)])
                multiply(op, weights, self._memories, self.config)
            case Activate():
                activate(op, self._memories, self.config)

    def _try_message(self, op: Message, ports: LinkBuffers | None) -> bool:
        """Send or receive `op`'s bytes. Returns False, with nothing done, if it has to wait."""
        data = self._memories[Space.BUFFER].view(op.address, [], op.size)
        size = link_words(op.size, self.config) * self.config.link_bytes
        if ports is None:
            return False
        if op.link not in ports.sent:
            raise InstructionFault(Fault[f"{op.link.name}_LINK"], "")
        if isinstance(op, Send):
            ports.sent[op.link] += data.tobytes().ljust(size, b"\0")
            return True
        if len(arrived := ports.arriving[op.link]) < size:
            return False
        data[:] = np.frombuffer(arrived[: op.size], np.uint8)
        if self.received is not None:
            self.received.append(data.tobytes())
        del arrived[:size]
        return True

    def _transfer(self, op: Transfer) -> None:
        def view(memory: Memory, start: int, strides: Sequence[int]) -> np.ndarray:
            return memory.view(start, list(zip(op.counts, strides, strict=True)), op.size)

        segment, buffer = self._segments[op.segment], self._memories[Space.BUFFER]
        strides = signed(np.array(op.memory_strides), 32).tolist()
        in_segment = view(segment, op.whole_offset, strides)
        in_buffer = view(buffer, op.address, op.buffer_strides)
        if isinstance(op, ReadHostMemory):
            source, memory, target = in_segment, buffer, in_buffer
        else:
            source, memory, target = in_buffer, segment, in_segment
        for block in blocks(source.shape):
            memory.assign(target[block], source[block])


def _legal_instructions(
    code: bytes, config: Config, read: Callable[[int], int], known: _Decoded
) -> Iterator[Located]:
    """The instructions that the sequencer gets, up to `halt` or the error that comes first."""
    try:
        for located in follow(code, config, read, known.memo):
            op = located.instruction
            if isinstance(op, Halt):
                return
            if isinstance(op, EngineInstruction) and known.legal.get(located.pc) is not op:
                for broken, reason in operand_rules(op.engine, op, config):
                    if broken:
                        raise ChipFault(Fault.ILLEGAL_OPERAND, located.pc, reason)
                known.legal[located.pc] = op
            if isinstance(op, Activate) and (iterations := math.prod(op.counts)) > MAX_ITERATIONS:
                raise Hang(f"activate at word {located.pc} would take {iterations} iterations")
            if not isinstance(op, ScalarInstruction):
                yield located
    except IllegalWord as illegal:
        raise ChipFault(illegal.fault, illegal.pc, illegal.reason) from None
    except Endless as endless:
        raise Hang(str(endless)) from None
    raise ChipFault(Fault.CODE_ADDRESS, len(code) // WORD_BYTES, "no halt ends the code")
