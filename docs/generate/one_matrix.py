"""The program and the times of the product that `one-matrix.md` follows, from a run of the RTL."""

from functools import cache

import numpy as np

import systolica
from systolica_hdl.isa.instructions import ENGINE_INSTRUCTIONS

from .tables import table

A = np.arange(1, 13, dtype=np.int8).reshape(3, 4)
B = np.array([[2, 1, -1, 3], [3, -2, 4, 1], [-1, 5, 2, 2], [4, 1, 3, -3]], np.int8)


@cache
def _result() -> systolica.Result:
    return systolica.matmul(A, B, "tiny", backend="amaranth")


def _listing() -> str:
    code = systolica.disassemble(_result().program).split("\n\n")[1].partition("\n")[2]
    return f"```\n{code}\n```"


def _times() -> str:
    trace = _result().measurement.trace
    rows = [
        (f"`{ENGINE_INSTRUCTIONS[engine].mnemonic}`", *started, *trace.retired[engine])
        for engine, started in trace.started.items()
        if started
    ]
    return table(("Instruction", "Starts in cycle", "Retires in cycle"), rows)


PARTS = {"one_matrix_listing": _listing, "one_matrix_times": _times}
