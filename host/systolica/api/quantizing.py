"""Post-training quantization of a float ONNX model to int8, with onnxruntime's quantizer."""

import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from systolica_hdl.config import load_config
from systolica_hdl.errors import SystolicaError, require_extra
from systolica_hdl.files import reading

from ..compiler.pipeline import to_primitives
from ..files.inputs import Inputs, in_order
from ..files.outputs import Outputs, PathSource
from ..importers import import_model, model_format
from ..ir import Refusal
from ..ir.errors import SEE_THE_MANUAL
from ..runtime.program import Binding

if TYPE_CHECKING:
    import onnx
    import onnxruntime

Feed = dict[str, np.ndarray]

_PER_CHANNEL_OPSET = 13
_ELEMENTWISE = ("Add", "Clip", "Div", "Mul", "Relu", "Sub")
_LAYERS = (
    *("GRU", "LSTM", "RNN"),
    *("AveragePool", "BatchNormalization", "Concat", "Conv", "Gemm", "GlobalAveragePool"),
    *("MatMul", "MaxPool", "ReduceMean", "ReduceSum", "Softmax", "Sum"),
    *("ConvTranspose", "Einsum", "GroupNormalization", "InstanceNormalization", "LRN"),
    *("LayerNormalization", "LogSoftmax", "LpNormalization", "Max", "Mean", "Min", "PRelu"),
    *("MeanVarianceNormalization", "RMSNormalization", "Resize", "Where"),
)


@dataclass(frozen=True, kw_only=True)
class OutputError:
    """How far one output of the int8 model is from the float model's, over the samples.

    `same_top` is the share of rows along the last axis whose largest element stays in its place.
    """

    name: str
    largest: float
    rms: float
    signal_to_noise_db: float
    same_top: float | None


@dataclass(frozen=True, kw_only=True)
class QuantizationReport:
    samples: int
    outputs: tuple[OutputError, ...]


def quantize(model: PathSource, samples: Inputs, output: PathSource) -> QuantizationReport:
    """Write the int8 form of a float ONNX model to `output`, if the importer accepts it.

    `samples` is an array or its file, or one for each input, with examples along its leading axis.
    They set each tensor's range, and any symbolic size other than the batch.
    """
    with Outputs([model]) as staging, tempfile.TemporaryDirectory() as scratch:
        file, proto = staging.file(output), _read(model)
        feeds, count = _feeds(proto, samples)
        _require_bounded(proto, model)
        prepared = Path(scratch, "float.onnx")
        with _onnxruntime_errors(model):
            _calibrate(_prepare(proto, prepared), feeds, file)
        try:
            to_primitives(import_model(file), config=load_config("ulx3s", scalar_unit=True))
        except Refusal as error:
            reason = Refusal([each._replace(remedy=SEE_THE_MANUAL) for each in error.problems])
            raise SystolicaError(f"{model}, once quantized: {reason}") from error
        with _onnxruntime_errors(model):
            return QuantizationReport(samples=count, outputs=_output_errors(prepared, file, feeds))


def float_inputs(model: PathSource) -> list[Binding]:
    """The inputs of a float model, with 1 for a symbolic batch and 0 for other symbolic sizes."""
    return _bindings(_read(model))


def _read(path: PathSource) -> "onnx.ModelProto":
    require_extra("onnx", "quantizing", "onnx", "onnxruntime")
    from ..importers.onnx.reader import read_model

    with reading(path):
        if model_format(Path(path)) != "onnx":
            raise SystolicaError("it is a TFLite model; TFLite's converter quantizes those")
        model = read_model(Path(path))
    if any("QuantizeLinear" in n.op_type or "QLinear" in n.op_type for n in model.graph.node):
        raise SystolicaError(f"{path} is already quantized; run it, or give its float original")
    return model


def _require_bounded(model: "onnx.ModelProto", path: PathSource) -> None:
    """Refuse a model that is too large, since onnxruntime would expand and run it at any cost."""
    import onnx

    from ..importers.onnx.convert import require_within_limits
    from ..importers.onnx.functions import require_bounded_functions
    from ..importers.onnx.reader import messages

    try:
        require_bounded_functions(model)
        for node in messages(model, onnx.NodeProto):
            if node.op_type != "If" and any(each.HasField("g") for each in node.attribute):
                raise SystolicaError(f"its {node.op_type} repeats a subgraph; export it unrolled")
        require_within_limits(model)
    except SystolicaError as error:
        raise SystolicaError(f"{path}: {error}") from error


def _bindings(model: "onnx.ModelProto") -> list[Binding]:
    from ..importers.onnx.reader import declared_shape, element_type, model_inputs

    bindings = []
    for declared in model_inputs(model):
        dtype = element_type(declared.type.tensor_type.elem_type).name
        if dtype not in ("float32", "int32", "int64", "bool"):
            raise SystolicaError(f"input {declared.name!r} is {dtype}; export the model in float32")
        shape = tuple(size or int(axis == 0) for axis, size in enumerate(declared_shape(declared)))
        bindings.append(
            Binding(name=declared.name, shape=shape, dtype=dtype, chip_dtype=dtype, offset=0)
        )
    return bindings


def _feeds(model: "onnx.ModelProto", samples: Inputs) -> tuple[list[Feed], int]:
    """The inputs of each calibration run, and the number of samples.

    The model's symbolic sizes are set in place to those of the samples.
    """
    from ..importers.onnx.reader import model_inputs

    bindings = _bindings(model)
    if isinstance(samples, Mapping):  # it may hold other arrays too, such as labels
        samples = {b.name: samples[b.name] for b in bindings if b.name in samples}
    given = in_order([binding.name for binding in bindings], samples)
    if len(given) != len(bindings):
        names = ", ".join(repr(binding.name) for binding in bindings)
        raise SystolicaError(f"give one array of samples for each of the model's inputs: {names}")
    runs = {}
    for declared, binding, array in zip(model_inputs(model), bindings, given, strict=True):
        if isinstance(array, Path):
            raise SystolicaError(
                f"the picture {array} needs a scaling; give an array, or use "
                "`systolica quantize --scaling`"
            )
        runs[binding.name] = _calibration_batches(binding, array)
        for axis, size in zip(
            declared.type.tensor_type.shape.dim[1:], runs[binding.name].shape[2:], strict=True
        ):
            axis.dim_value = size
    if len({len(each) for each in runs.values()}) > 1:
        raise SystolicaError("the inputs differ in their numbers of samples")
    feeds = [dict(zip(runs, arrays, strict=True)) for arrays in zip(*runs.values(), strict=True)]
    return feeds, len(feeds) * math.prod(bindings[0].shape[:1])


def _calibration_batches(binding: Binding, array: np.ndarray) -> np.ndarray:
    """The samples, grouped into the model's batches along a new first axis."""
    own, name = binding.shape, binding.name
    if binding.dtype != "float32":  # token ids, or a mask
        if array.dtype.kind not in "iub":
            raise SystolicaError(f"the samples of {name!r} are {array.dtype}; give {binding.dtype}")
    elif array.dtype.kind != "f":
        raise SystolicaError(
            f"the samples of {name!r} are {array.dtype}; give floats, scaled as in training"
        )
    with np.errstate(over="ignore"):
        array = array.astype(binding.dtype)
    if not array.size or not np.isfinite(array).all():
        raise SystolicaError(f"the samples of {name!r} are empty, or hold NaN or infinity")
    example = array.shape[max(array.ndim - len(own) + 1, 0) :]
    fits = len(example) == len(own) - 1 >= array.ndim - 2 and all(
        size in (0, found) for size, found in zip(own[1:], example, strict=True)
    )
    if not fits or array.size // math.prod(example) % own[0]:
        wanted = ", ".join(["samples", *(str(size or "any") for size in own[1:])])
        batches = f", in whole batches of {own[0]}" if own[:1] > (1,) else ""
        raise SystolicaError(
            f"the samples of {name!r} have shape {array.shape}; the model takes ({wanted}){batches}"
        )
    return array.reshape(-1, own[0], *example)


@contextmanager
def _onnxruntime_errors(model: PathSource) -> Iterator[None]:
    """Silence the quantizer's warnings, and turn its errors into `SystolicaError`."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise SystolicaError(f"onnxruntime cannot quantize {model}: {error}") from error
    finally:
        logging.disable(level)


def _session(model: PathSource | bytes, **settings: object) -> "onnxruntime.InferenceSession":
    """onnxruntime on the CPU, with int8 operators kept in its exact integer kernels."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised as well
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    for key, value in settings.items():
        setattr(options, key, value)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _prepare(model: "onnx.ModelProto", path: Path) -> "onnx.ModelProto":
    """Fold constants and batch normalizations, in an operator set that has per-channel scales."""
    import onnx
    from onnxruntime import GraphOptimizationLevel

    from ..importers.onnx.reader import model_inputs, opset

    inputs = model_inputs(model)  # weights that are also inputs would not be folded
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    if opset(model) < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    level = GraphOptimizationLevel.ORT_ENABLE_BASIC
    _session(
        model.SerializeToString(),
        graph_optimization_level=level,
        optimized_model_filepath=str(path),
    )
    model = onnx.load(path)
    _expand_gemm_biases(model.graph)
    return model


def _expand_gemm_biases(graph: "onnx.GraphProto") -> None:
    """Give each Gemm a plain vector: the quantizer fails on a bias that broadcasts."""
    from onnx import numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if (
            node.op_type == "Gemm"
            and len(node.input) == 3
            and constants.keys() >= {*node.input[1:]}
        ):
            weights, bias = (constants[name] for name in node.input[1:])
            transposed = any(each.name == "transB" and each.i for each in node.attribute)
            columns = weights.dims[0 if transposed else 1]
            if bias.dims != [columns] and math.prod(bias.dims[:-1]) == 1:
                vector = np.broadcast_to(numpy_helper.to_array(bias).ravel(), columns)
                node.input[2] = f"{node.output[0]}.bias"
                graph.initializer.append(numpy_helper.from_array(vector, node.input[2]))


def _too_wide_for_a_byte(graph: "onnx.GraphProto") -> set[str]:
    """The results of the nodes that are better left to the chip's 32-bit fixed point: a mask, the
    softmax that it goes into, and a decomposed normalization."""
    producers = {node.output[0]: node for node in graph.node}
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    constants = ranks.keys()

    def made_by(name: str, *kinds: str) -> bool:
        return name in producers and producers[name].op_type in kinds

    wide, masks, roots = set[str](), set[str](), set[str]()
    for node in graph.node:
        kind, y, read = node.op_type, node.output[0], set(node.input) - constants - {""}
        if kind == "Cast" or (kind in (*_ELEMENTWISE, "Where") and read <= masks):
            masks.add(y)
        elif kind == "Softmax" and made_by(node.input[0], "Add", "Where"):
            wide |= {y, node.input[0]}
        elif kind == "LayerNormalization" and ranks.get(node.input[1], 1) > 1:
            wide.add(y)  # onnxruntime's quantizer fails on its bias
        elif kind == "Sqrt":
            roots.add(y)
            x = node.input[0]
            for kinds in ("Add",), ("ReduceMean",), ("Pow", "Mul"), ("Sub",), ("ReduceMean",):
                if made_by(x, *kinds):
                    wide.add(x)
                    x = [name for name in producers[x].input if name not in constants][-1]
        elif read & roots:
            (roots if read <= roots else wide).add(y)
    return wide | masks | roots


def _nodes_to_quantize(graph: "onnx.GraphProto") -> list[str]:
    """The nodes that compute, except element-wise functions of a single quantized tensor.

    A chain of such functions compiles to one lookup table, so rounding between them only loses
    accuracy.
    """
    from ..importers.onnx.arithmetic import FUNCTIONS

    scalars = {"", *(tensor.name for tensor in graph.initializer if math.prod(tensor.dims) == 1)}
    sources: dict[str, str] = {}  # the quantized tensor that each tensor is a function of
    chosen, names, wide = [], set(), _too_wide_for_a_byte(graph)
    for number, node in enumerate(graph.node):
        if not node.name or node.name in names:
            node.name = f"{node.op_type}_{number}"
        names.add(node.name)
        if node.output[0] in wide:
            continue
        elementwise = node.op_type in (*_ELEMENTWISE, *FUNCTIONS)
        read = {sources.get(name, "") for name in node.input if name not in scalars}
        # The quantizer merges a clamp into the range of the tensor before it.
        merges = node.op_type in ("Clip", "Relu") and node.input[0] in read
        if elementwise and len(read) == 1 and "" not in read and not merges:
            sources[node.output[0]] = read.pop()
        elif elementwise or node.op_type in _LAYERS:
            sources[node.output[0]] = node.output[0]
            chosen.append(node.name)
    return chosen


def _calibrate(model: "onnx.ModelProto", feeds: list[Feed], output: Path) -> None:
    from onnxruntime import quantization

    remaining, nodes = iter(feeds), _nodes_to_quantize(model.graph)
    quantization.quantize_static(
        model,
        output,
        SimpleNamespace(get_next=lambda: next(remaining, None)),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=[node.op_type for node in model.graph.node if node.name in nodes],
        nodes_to_quantize=nodes,
        per_channel=True,
        activation_type=quantization.QuantType.QInt8,
        weight_type=quantization.QuantType.QInt8,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )


def _output_errors(original: Path, quantized: Path, feeds: list[Feed]) -> tuple[OutputError, ...]:
    from onnxruntime import GraphOptimizationLevel

    # onnxruntime can fail to optimize again what it has optimized.
    as_it_is = GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = _session(original, graph_optimization_level=as_it_is), _session(quantized)
    before, after = (zip(*(s.run(None, feed) for feed in feeds), strict=True) for s in sessions)
    errors = []
    for output, *runs in zip(sessions[0].get_outputs(), before, after, strict=True):
        wanted, found = (np.array(each, np.float64) for each in runs)
        noise, signal = np.mean((found - wanted) ** 2), np.mean(wanted**2)
        has_classes = wanted.ndim == 3 and wanted.shape[-1] > 1
        with np.errstate(divide="ignore"):
            decibels = 10 * np.log10(signal / noise) if noise else math.inf
        errors.append(
            OutputError(
                name=output.name,
                largest=float(np.abs(found - wanted).max()),
                rms=math.sqrt(noise),
                signal_to_noise_db=float(decibels),
                same_top=float(np.mean(wanted.argmax(-1) == found.argmax(-1)))
                if has_classes
                else None,
            )
        )
    return tuple(errors)
