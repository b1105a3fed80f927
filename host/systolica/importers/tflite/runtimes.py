"""Which models TFLite Micro runs. Any other follows LiteRT's reference kernels.

This is what shows in an operator's kind and types. An entry that finds a further form that TFLite
Micro lacks says so with `Layer.needs_litert`.
"""

from ...ir import Runtime
from .reader import FileModel, FileOperator

_KERNELS = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND
    BROADCAST_ARGS BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM
    DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL
    EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER
    GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM
    MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX
    REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT
    SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
    SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV
    UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE WHILE ZEROS_LIKE
"""
_CUSTOM_KERNELS = ("TFLite_Detection_PostProcess", "CIRCULAR_BUFFER", "Signal")
_UINT8_KERNELS = """
    ASSIGN_VARIABLE BROADCAST_TO DEQUANTIZE QUANTIZE READ_VARIABLE RESHAPE REVERSE_V2 SHAPE SQUEEZE
"""
_HAS, _HAS_UINT8 = set(_KERNELS.split()), set(_UINT8_KERNELS.split())
_LACKING_RESULTS = {
    "int32": "EXPAND_DIMS SPACE_TO_DEPTH TRANSPOSE",
    "int64": "ADD EXPAND_DIMS MUL PAD PADV2 SLICE SPACE_TO_DEPTH SPLIT SPLIT_V STRIDED_SLICE SUB"
    " TRANSPOSE UNPACK",
    "bool": "EXPAND_DIMS PACK PAD PADV2 SPACE_TO_DEPTH SPLIT SPLIT_V TRANSPOSE UNPACK",
    "int16": "SPACE_TO_DEPTH",
}
"""For each other type, kernels that cannot give it."""


def runtime_for(model: FileModel) -> Runtime:
    runs = all(_micro_has(operator, model) for operator in model.operators)
    return Runtime.TFLITE_MICRO if runs else Runtime.LITERT


def _micro_has(operator: FileOperator, model: FileModel) -> bool:
    kind = operator.kind
    if kind.startswith("CUSTOM"):
        return kind.removeprefix("CUSTOM '").startswith(_CUSTOM_KERNELS)
    results = {model.tensors[index].type for index in operator.outputs}
    types = results | {model.tensors[index].type for index in operator.inputs if index >= 0}
    return (
        kind in _HAS
        and "float16" not in types
        and ("uint8" not in types or kind in _HAS_UINT8)
        and not any(kind in _LACKING_RESULTS.get(type, "").split() for type in results)
    )
