"""The public models that come with no inputs: random ones are drawn, and the runtime is asked."""

import numpy as np

import systolica
from systolica.importers.tflite.editing import tensor_names
from systolica.importers.tflite.reader import read_model
from systolica.ir import Runtime

from .micro import run_file
from .needs import need_litert, need_tflite_micro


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


def compare(path, config, count, spread=1.0, ends=None):
    """A .tflite model's program, and pairs of the golden model's and the runtime's values over a
    stream of examples: for its outputs or its `ends`, and for its last product, since a softmax
    after that would hide most errors."""
    file = read_model(content := path.read_bytes())
    names = tensor_names(file)
    products = [op for op in file.operators if op.kind.endswith(("CONV_2D", "CONV", "CONNECTED"))]
    ends = ends or [names[index] for _, index in file.outputs]
    ends = list(dict.fromkeys([*ends, *(names[op.outputs[0]] for op in products[-1:])]))
    program = systolica.compile(path, config, output_tensors=ends)
    inputs = draw(program, count, spread)
    found = systolica.run(program, inputs, backend="golden", carry_state=True).outputs.values()
    if any(op.kind.startswith("CUSTOM") for op in file.operators):
        content = _before_custom_operator(content, [names.index(name) for name in ends])
    expected = tflite_reference(content, program.runtime, inputs, ends)
    return program, [(a.reshape(b.shape), b) for a, b in zip(found, expected, strict=True)]


def _before_custom_operator(content, outputs):
    """A runtime opens no file that has an operator which it lacks."""
    need_litert()
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    kinds = [op.kind.split()[0] for op in read_model(content).operators]
    file = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = file.subgraphs[0]
    graph.operators, graph.outputs = graph.operators[: kinds.index("CUSTOM")], outputs
    file.signatureDefs = None
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def cosine(a, b):
    a, b = (np.ravel(each).astype(np.float64) for each in (a, b))
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
