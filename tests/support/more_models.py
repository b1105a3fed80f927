"""The public models that come with no inputs: random ones are drawn, and the runtime is asked."""

import numpy as np

import systolica
from systolica.importers.tflite.editing import tensor_names
from systolica.importers.tflite.reader import read_model
from systolica.ir import Runtime

from .micro import run_file
from .needs import model, need_litert, need_tflite_micro


def draw(program, count, spread=1.0):
    """`count` examples for each input: integers over their whole range, or normal floats."""
    rng, arrays = np.random.default_rng(0), []
    for x in program.inputs:
        shape = (count, *x.shape)
        if np.dtype(x.dtype).kind == "f":
            arrays.append(rng.normal(0, spread, shape).astype(x.dtype))
        else:
            limits = np.iinfo(x.dtype)
            arrays.append(rng.integers(limits.min, limits.max, shape, x.dtype, endpoint=True))
    return arrays


def tflite_reference(content, runtime, inputs, tensors=None):
    """The outputs, or the `tensors` by name, for one stream of examples, stacked as those are."""
    (need_litert if runtime == Runtime.LITERT else need_tflite_micro)()
    names = tensor_names(read_model(content))
    numbers = tensors and [names.index(name) for name in tensors]
    runs = run_file(runtime.name, content, [*map(list, zip(*inputs, strict=True))], numbers)
    return [np.stack(values) for values in zip(*runs, strict=True)]


def last_product(path):
    """The name of the last convolution's or fully connected layer's output. A softmax after it
    would hide most errors."""
    file = read_model(path.read_bytes())
    last = [op for op in file.operators if op.kind in ("CONV_2D", "FULLY_CONNECTED")][-1]
    return tensor_names(file)[last.outputs[0]]


def cosine(a, b):
    a, b = (np.ravel(each).astype(np.float64) for each in (a, b))
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
