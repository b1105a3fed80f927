"""TFLite models, mapped to the operator IR.

To add an operator, write one function under `@operator` in one of the modules below;
docs/adding-an-operator.md has an example.
"""

from . import (
    arithmetic,
    filling,
    functions,
    indexing,
    linear,
    recurrent,
    reductions,
    resampling,
    shapes,
    variables,
)
from .convert import import_tflite
from .layer import OPERATORS
