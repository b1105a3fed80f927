"""ONNX models, mapped to the operator IR.

To add an operator, write one function under `@operator` in one of the modules below. It is written
for floats: the compiler fuses the quantization around it, and `quantization.py` gives the
QOperator form that same shape.
"""

from . import (
    arithmetic,
    control,
    indexing,
    linear,
    normalizations,
    quantization,
    recurrent,
    reductions,
    resize,
    shapes,
)
from .convert import import_onnx
from .layer import OPERATORS
