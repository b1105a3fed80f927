import numpy as np

from systolica.ir import INT8, Quantization, Tensor, VectorOp, Window
from systolica.ir.printer import print_graph, print_record
from systolica.ops.matmul import MatMul
from systolica.ops.movement import Transpose
from systolica_hdl.isa import Rounding
from tests.support.graphs import graph_of, node, program, tensor


def test_a_graph_shows_shapes_types_and_quantization():
    x = Tensor("x", (3, 2), INT8, quantization=Quantization(INT8, 0.5, -3))
    weights = Tensor.constant("w", np.ones((3, 4), INT8), Quantization(INT8, np.ones((1, 4))))
    flip = node(Transpose((1, 0)), x, layer="flip")
    graph = graph_of(flip, node(MatMul(alpha=2.0), flip.output, weights, layer="dense"))
    assert print_graph(graph).splitlines() == [
        "input x:int8[3×2]<0.5, -3>",
        "flip.0:int8[2×3]<0.5, -3> = Transpose(permutation=(1, 0)) of x:int8[3×2]<0.5, -3>",
        "dense.0:float32[2×4] = MatMul(alpha=2.0) of flip.0:int8[2×3]<0.5, -3>, "
        "w:int8[3×4]<scales 1×4>",
        "output dense.0:float32[2×4]",
    ]


def test_a_record_leaves_out_its_defaults():
    assert print_record(Window(stride=(2, 1))) == "Window(stride=(2, 1))"


def test_vector_ops_are_numbered_in_order_and_printed_once():
    shared = VectorOp(tensor((4,), name="x"), shift=2, rounding=Rounding.AWAY)
    result = VectorOp(VectorOp.lookup(shared, np.arange(256)), bias=shared)
    assert print_record(program(result).op).splitlines() == [
        "VectorProgram(result=%2, parameters=(x:int8[4]), element=int8)",
        "    %0 = VectorOp(source=x:int8[4], shift=2, rounding=away)",
        "    %1 = VectorOp(source=%0, function=lookup, table=int32[256])",
        "    %2 = VectorOp(source=%1, bias=%0)",
    ]
