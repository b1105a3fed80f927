"""What a refusal adds for the user: the file's name, and the options that would get past it."""

import re
import shlex
from collections.abc import Collection
from pathlib import Path

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError

from ..assembly import describe_config
from ..files.outputs import PathSource
from ..ir import Graph, Refusal, Source
from .options import Options

_PRODUCT = re.compile("conv|matmul|gemm|fully_connected|lstm|gru|rnn|svdf|attention", re.IGNORECASE)
_NEEDS_CONSTANT = re.compile("constant")
_SETTING_ELEMENTS = 8
_TAIL_SHARE = 0.1
"""Of a model's products, the most that a tail may hold. With more, the rest is not the model."""


def cut_before(source: Source, refused: Collection[str]) -> list[str]:
    """The tensors at which to end a model that has these layers only in its tail, or else none."""
    computed, made, lost, read = set(source.inputs), set[str](), set[str](), dict[str, None]()
    products = {True: 0, False: 0}
    for operator in source.operators:
        in_tail = operator.layer in refused or not lost.isdisjoint(operator.inputs)
        products[in_tail] += bool(_PRODUCT.search(operator.kind))
        if in_tail:
            lost.update(operator.outputs)
            read.update(dict.fromkeys(operator.inputs))
        elif operator.kind.lower() != "shape" and not computed.isdisjoint(operator.inputs):
            computed.update(operator.outputs)
            made.update(operator.outputs)
    located = {operator.layer for operator in source.operators}.issuperset(refused)
    if not located or products[True] > _TAIL_SHARE * (products[True] + products[False]):
        return []
    return [name for name in read | dict.fromkeys(source.outputs) if name in made]


def _settings_behind(graph: Graph, layers: Collection[str]) -> list[str]:
    """The model's small integer inputs, such as a sample rate, on which these layers depend."""
    needed = set[str]()
    for operator in reversed(graph.source.operators):
        if operator.layer in layers or not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
    small = (x for x in graph.inputs if x.tensor.size <= _SETTING_ELEMENTS and not x.quantization)
    return [x.name for x in small if x.name in needed and x.dtype.kind in "biu"]


def explained(
    refusal: Refusal, file: PathSource, graph: Graph, target: Config, options: Options
) -> SystolicaError:
    lines = [f"{file}: {refusal}"]
    refused = {problem.layer for problem in refusal.problems}
    need_constants = {
        each.layer for each in refusal.problems if _NEEDS_CONSTANT.search(each.reason)
    }
    if names := _settings_behind(graph, need_constants):
        held = shlex.join(word for name in names for word in ("--constant", f"{name}=VALUE"))
        lines.append(f"An input that does not change can be held at its value: {held}")
    elif tensors := cut_before(graph.source, refused):
        preset, *settings = describe_config(target)
        words = ["systolica", "compile", str(file), "--config", preset]
        for option, values in (
            ("--set", settings),
            ("--size", [f"{name}={size}" for name, size in (options.sizes or {}).items()]),
            ("--constant", [f"{name}={_text(x)}" for name, x in (options.constants or {}).items()]),
            ("--output-tensor", tensors),
        ):
            words += [word for value in values for word in (option, value)]
        command = shlex.join([*words, "--output", Path(file).with_suffix(".tpu").name])
        lines.append("Only its tail is refused. This ends the model before that, and `run` and")
        lines += ["`estimate` take the same --output-tensor options:", f"  {command}"]
    return SystolicaError("\n".join(lines))


def _text(value: object) -> str:
    """A constant as `--constant` takes it."""
    return str(value) if isinstance(value, str | Path) else str(np.asarray(value).tolist()).lower()
