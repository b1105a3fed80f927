"""The operator IR: typed tensors, and the graph of operators that computes them.

This package has the machinery, and `systolica.ops` the operators themselves.
"""

from .builder import Builder, Rewriter
from .errors import Problem, Refusal, TooLarge, Unsupported, refusal, require
from .graph import Graph, IOTensor, Node, Runtime, Source, SourceOperator, State, require_operations
from .operator import Approximation, Operator, Primitive, Role, Roles, Sensitivity, example
from .types import (
    BOOL,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INTEGERS,
    Quantization,
    Shape,
    Tensor,
    TensorType,
    dtype_named,
    is_bfloat16,
    is_float,
    limits,
)
from .vector import Requantization, VectorOp
from .window import Window
