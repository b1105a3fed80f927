"""TFLite Micro and LiteRT's reference kernels. Either can abort its process, so each gets one."""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache

import numpy as np

ARENA_BYTES = 1 << 24


def run_micro(model, inputs, earlier=()):
    """The value of each input and each operator's output of a `tflite_writer.Model`, after runs
    on the `earlier` inputs have left their state."""
    return _values("TFLITE_MICRO", model, [*earlier, inputs])


def run_litert(model, inputs, earlier=()):
    """The same from LiteRT's reference kernels."""
    operators = [*map(_with_bias, model.operators)]
    return _values("LITERT", replace(model, operators=operators), [*earlier, inputs])


def _with_bias(op):
    """LiteRT refuses a convolution that has none, so it gets zeros."""
    if op.kind != "CONV_2D" or any(op.inputs[2:]):
        return op
    (x, weights), shape = op.inputs[:2], op.outputs[0].shape[-1:]
    type = {"float32": "float32", "int16": "int64"}.get(x.type, "int32")
    scale = x.scale and np.multiply(x.scale, weights.scale)
    bias = replace(x, shape=shape, type=type, scale=scale, zero=0, data=np.zeros(shape, type))
    return replace(op, inputs=[x, weights, bias])


def run_file(runtime, content, runs, tensors=None):
    """For each run of one stream of inputs, a model file's outputs, or its `tensors` by number.

    `runtime` is the name of a member of `ir.Runtime`.
    """
    process, log = _worker(runtime)
    pickle.dump((content, runs, tensors), process.stdin)
    process.stdin.flush()
    try:
        values = pickle.load(process.stdout)
    except EOFError:
        _worker.cache_clear()
        values = "it stopped"
    if isinstance(values, str):
        log.seek(0)
        raise RuntimeError(f"{runtime}: {values}\n{log.read().decode(errors='replace')[-600:]}")
    return values


def _values(runtime, model, runs):
    tensors = model.tensors()
    wanted = [k for k, x in enumerate(tensors) if x.data is None and x.type != "resource"]
    try:
        values = run_file(runtime, model.to_bytes(), runs, wanted)[-1]
    except RuntimeError as error:
        raise RuntimeError(f"the runtime failed on\n{model}\n{error}") from None
    return {
        tensors[index]: value.reshape(tensors[index].shape)
        for index, value in zip(wanted, values, strict=True)
    }


@cache
def _worker(runtime):
    log = tempfile.TemporaryFile()  # noqa: SIM115
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, runtime],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
    )
    atexit.register(log.close)
    atexit.register(process.communicate)
    return process, log


def _micro(content, runs, wanted):
    import tflite
    from tflite_micro.python.tflite_micro import runtime

    keep_all = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter(content, [], ARENA_BYTES + 64 * len(content), keep_all)
    wanted = wanted or tflite.Model.GetRootAs(content).Subgraphs(0).OutputsAsNumpy().tolist()
    for inputs in runs:
        for index, value in enumerate(inputs):
            interpreter.set_input(value, index)
        interpreter.invoke()
        yield [interpreter.GetTensor(index, 0)["tensor_data"].copy() for index in wanted]


def _litert(content, runs, wanted):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    wanted = wanted or [each["index"] for each in interpreter.get_output_details()]
    for inputs in runs:
        for each, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(each["index"], value)
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in wanted]


def _serve(run):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints goes to the log
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            values = list(run(*request))
        except (RuntimeError, ValueError) as error:
            values = str(error)
        pickle.dump(values, answers)
        answers.flush()


if __name__ == "__main__":
    _serve({"TFLITE_MICRO": _micro, "LITERT": _litert}[sys.argv[1]])
