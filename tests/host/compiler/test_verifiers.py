"""The verifiers of the kernel and machine IRs refuse what a faulty pass could leave."""

from dataclasses import replace

import pytest

from systolica.compiler.kernels.ir import VectorKernel, View, copy
from systolica.compiler.kernels.program import KernelProgram, verify_kernels
from systolica.compiler.machine.ir import MachineProgram, Task, verify_tasks
from systolica.ir import VectorOp
from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Activate, MatrixMultiply, ReadWeights
from tests.support.graphs import tensor

X, T, Y = (View.of(tensor((4, 6), name=name)) for name in "xty")
FIRST, SECOND = copy("first", X, T), copy("second", T, Y)
TOP = [range(2), range(6)]


def computing(op):
    return VectorKernel(layer="it", result=op, views={X.tensor: X}, output=Y)


def verify(*kernels, **fields):
    verify_kernels(KernelProgram(Config(), kernels, (X.tensor,), (Y.tensor,), **fields))


FAULTS = {
    "reads t before it is written": [SECOND, FIRST],
    "second .* reads t before": [copy("half", X.box(TOP), T.box(TOP)), SECOND],
    "outside x": [copy("it", replace(X, offset=1), Y)],
    "outside y": [copy("it", X, replace(Y, strides=(-6, 1)))],
    r"an input is not \(4, 6\)": [copy("it", X.box(TOP), Y)],
    "3 operands": [computing(VectorOp(X.tensor, bias=X.tensor, offset=X.tensor))],
    "no view": [computing(VectorOp(X.tensor, bias=T.tensor))],
    "x is read-only": [FIRST, copy("back", T, X), SECOND],
    "do not write all of y": [copy("it", X.box(TOP), Y.box(TOP))],
}


@pytest.mark.parametrize("message", FAULTS)
def test_faulty_kernels_are_refused(message):
    verify(FIRST, SECOND)
    with pytest.raises(SystolicaError, match=message):
        verify(*FAULTS[message])


def test_an_alias_has_the_value_of_its_holder():
    with pytest.raises(SystolicaError, match="reads t before"):
        verify(SECOND)
    verify(SECOND, aliases={T.tensor: (X.tensor, 0)})


def test_faulty_orders_of_instructions_are_refused():
    weights, product, drain = (Task(op(), "it") for op in (ReadWeights, MatrixMultiply, Activate))
    good = MachineProgram(Config(), [weights, product, drain], [set(), set(), {1}])
    verify_tasks(good)
    with pytest.raises(SystolicaError, match="before one that it depends on"):
        verify_tasks(replace(good, dependencies=[set(), {2}, set()]))
    with pytest.raises(SystolicaError, match="apart from its read_weights"):
        verify_tasks(replace(good, tasks=[weights, drain, product]))
