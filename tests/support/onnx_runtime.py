"""onnxruntime as the reference. It can abort its process, so it gets one of its own."""

import logging
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper


def run_onnxruntime(model, feeds):
    """The model's outputs, by name."""
    return _call(_run, model, feeds)


def quantized(model, feeds, *, form="QDQ", activations="QInt8", weights="QInt8", **options):
    """What onnxruntime's quantizer makes of a float model, with any of its settings."""
    return _call(_quantize, model, feeds, form, activations, weights, options)


def dynamically_quantized(model):
    return _call(_quantize_dynamically, model)


def declare(name, array):
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape)


@dataclass
class Piece:
    """The operators between some 8-bit tensors and the next one, with onnxruntime's values."""

    kinds: list[str]
    model: onnx.ModelProto
    inputs: list[np.ndarray]
    expected: np.ndarray


def pieces(model, feeds):
    """The model cut at each 8-bit activation, so that one step's error cannot reach the next."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    varying, integers = set(feeds), []
    for node in graph.node:
        if varying & set(node.input) and node.op_type != "Shape":
            varying.update(node.output)
            makes = node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm"))
            if makes or (node.op_type != "DequantizeLinear" and node.input[0] in integers):
                integers += node.output
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, integers))
    values = feeds | run_onnxruntime(exposed, feeds)

    for name in integers:
        nodes, wanted = [], set()
        for node in reversed(graph.node):
            if name in node.output or any(o in wanted and o not in values for o in node.output):
                nodes.insert(0, node)
                wanted.update(node.input)
        inputs = sorted(wanted & values.keys())
        part = helper.make_graph(
            nodes,
            "piece",
            [declare(each, values[each]) for each in inputs],
            [declare(name, values[name])],
            [constants[each] for each in sorted(wanted & constants.keys())],
        )
        yield Piece(
            [node.op_type for node in nodes],
            helper.make_model(part, opset_imports=model.opset_import),
            [values[each] for each in inputs],
            values[name],
        )


@cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _call(function, *arguments):
    try:
        return _worker().submit(function, *arguments).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        raise


def _make_matmul_weights_unsigned(graph):
    """The same products, as `x64quantprecision` would write them; it stops at operator set 20."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "QLinearMatMul":
            continue
        types = [constants[n].data_type if n in constants else None for n in node.input]
        if types[2] == onnx.TensorProto.UINT8 and types[3] == onnx.TensorProto.INT8:
            for k in 3, 5:  # the weights and their zero point
                shifted = numpy_helper.to_array(constants[node.input[k]]).view(np.uint8) ^ 0x80
                node.input[k] = f"{node.output[0]}_unsigned{k}"
                graph.initializer.append(numpy_helper.from_array(shifted, node.input[k]))


def _run(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    # Without the right one of these, sums saturate on x86 without VNNI, or are taken in float.
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    quantizers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    signed = any(types.get(node.input[-1]) == onnx.TensorProto.INT8 for node in quantizers)
    setting = "qdqisint8allowed" if signed else "x64quantprecision"
    options.add_session_config_entry(f"session.{setting}", "1")
    _make_matmul_weights_unsigned(model.graph)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        results = session.run(None, feeds)
    except Exception as error:  # its own errors cannot be pickled
        raise RuntimeError(str(error)) from None
    return {end.name: y for end, y in zip(session.get_outputs(), results, strict=True)}


def _quantize(model, feeds, form, activations, weights, options):
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    remaining = iter([feeds])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        quantization.quantize_static(
            path,
            output := Path(folder, "quantized.onnx"),
            SimpleNamespace(get_next=lambda: next(remaining, None)),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            weight_type=quantization.QuantType[weights],
            **options,
        )
        return onnx.load(output)


def _quantize_dynamically(model):
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_dynamic(model, output := Path(folder, "quantized.onnx"))
        return onnx.load(output)
