"""TFLite models, with TFLite Micro's arithmetic.

To add an operator, write one function under `@operator` in one of the modules below;
docs/adding-an-operator.md has an example.
"""

from . import activations, arithmetic, linear, pooling, recurrent, shapes
from .convert import import_tflite
from .layer import OPERATORS
