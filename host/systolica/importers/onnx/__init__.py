"""ONNX models: quantized ones with onnxruntime's arithmetic, and float ones.

To add an operator, write one function under `@operator` in one of the modules below, or under
`@float_operator` in `floats`. A quantized one is written for the QDQ form, and `quantization.py`
turns the QOperator form into that.
"""

from . import arithmetic, floats, functions, linear, pooling, quantization, shapes
from .convert import import_onnx
from .folding import FOLDED
from .layer import FLOAT_OPERATORS, OPERATORS
from .reader import parse_model
from .sizes import sizes_from_shapes
