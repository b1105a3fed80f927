"""The scalar unit, word by word."""

from collections import deque

from systolica_hdl.isa import Branch, Instruction, Label, Operation, ReadScalar, Scalar, latency

_AHEAD_WORDS = 2 * latency.SKID_BUFFER_DEPTH
"""What the skid buffers between it and the sequencer's barrier hold."""


class ScalarUnit:
    """`dealt` is to be given the cycle in which the sequencer deals each word that is passed on."""

    def __init__(self) -> None:
        self.dealt = deque([0.0] * _AHEAD_WORDS, _AHEAD_WORDS)
        self._free = 0.0

    def skip(self, offered: float) -> float:
        """The cycle in which a word that a branch jumps over has gone."""
        self._free = max(self._free, offered + 1) + 1
        return self._free

    def take(self, op: Instruction, offered: float) -> float:
        """The cycle in which a word of `op` reaches the sequencer, or is done with."""
        start = max(self._free, offered + 1)
        match op:
            case Label():
                self._free = start + latency.LABEL_CYCLES
            case Scalar(operation=Operation.MULTIPLY):
                self._free = start + latency.SCALAR_MULTIPLY_CYCLES
            case Scalar():
                self._free = start + latency.SCALAR_CYCLES
            case Branch():
                self._free = start + latency.BRANCH_CYCLES
            case ReadScalar():
                asked = max(start, self.dealt[-1] - 1) + latency.READ_SCALAR_REQUEST_CYCLES
                self._free = asked + latency.BUFFER_READ_CYCLES + 1
            case _:
                self._free = max(start, self.dealt[0] + 1) + 1
        return self._free
