"""The timing of the scalar unit, word by word."""

from collections import deque

from systolica_hdl.isa import Branch, Instruction, Label, Operation, ReadScalar, Scalar, latency

SKID_WORDS = 2 * latency.SKID_BUFFER_DEPTH
"""The words in two skid buffers. The scalar unit and the sequencer each have two, and two lie
between the scalar unit's work on a word and that word's dispatch."""


class ScalarUnitModel:
    """The scalar unit works on one word at a time.

    The sequencer's model appends to `dispatch_cycles` the cycle in which it dispatches each word
    that is passed on, since a stalled sequencer holds the scalar unit back.
    """

    def __init__(self) -> None:
        self.dispatch_cycles = deque([0.0] * SKID_WORDS, maxlen=SKID_WORDS)
        self._free_from = 0.0

    def skip(self, offered: float) -> float:
        """Drop a word that a branch jumps over, and return the cycle in which it has gone."""
        self._free_from = max(self._free_from, offered + 1) + 1
        return self._free_from

    def execute(self, op: Instruction, offered: float) -> float:
        """The cycle in which a scalar instruction ends, or another's word reaches the sequencer."""
        start = max(self._free_from, offered + latency.SCALAR_PASS_CYCLES - 1)
        match op:
            case Label():
                self._free_from = start + latency.LABEL_CYCLES
            case Scalar(operation=Operation.MULTIPLY):
                self._free_from = start + latency.SCALAR_MULTIPLY_CYCLES
            case Scalar():
                self._free_from = start + latency.SCALAR_CYCLES
            case Branch():
                self._free_from = start + latency.BRANCH_CYCLES
            case ReadScalar():  # it waits until the sequencer has dispatched every earlier word
                start = max(start, self.dispatch_cycles[-1] - 1)
                requested = start + latency.READ_SCALAR_REQUEST_CYCLES
                self._free_from = requested + latency.BUFFER_READ_CYCLES + 1
            case _:  # it is passed on once the oldest word in the skid buffers has left
                self._free_from = max(start, self.dispatch_cycles[0] + 1) + 1
        return self._free_from
