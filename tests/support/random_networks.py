"""Seeded random TFLite networks, with odd shapes and options."""

import math
from dataclasses import dataclass

import numpy as np

from systolica.importers.tflite import import_tflite
from systolica.ir import Runtime

from . import (
    random_arithmetic,  # noqa: F401
    random_functions,  # noqa: F401
    random_movers,  # noqa: F401
    random_shapes,  # noqa: F401
)
from .evaluate import primitives
from .micro import run_litert, run_micro
from .needs import need_litert
from .random_operators import KINDS, MAKERS, Draft
from .random_products import LSTM
from .tflite_writer import Model, Value

_WEIGHTS = {"CONV_2D": 8, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 3, "ADD": 4}
_WEIGHTS |= dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "CONCATENATION", "PAD"], 2)


@dataclass
class Network:
    """A model and one example for it."""

    model: Model
    inputs: list

    def graph(self, batch=1):
        return primitives(import_tflite(self.model.to_bytes()), batch)

    def runner(self):
        """`run_micro` or `run_litert`: the runtime that the imported graph claims to match."""
        if import_tflite(self.model.to_bytes()).runtime == Runtime.TFLITE_MICRO:
            return run_micro
        need_litert()
        return run_litert

    def examples(self, count):
        """Other examples, stacked in one array for each input."""
        draft = Draft(np.random.default_rng(count), size=0)
        return [draft.elements((count, *value.shape), value.type) for value in self.model.inputs]

    def expected(self, examples, carry_state=False):
        """The runtime's outputs for such examples, stacked likewise."""
        runs = [[np.asarray(x) for x in inputs] for inputs in zip(*examples, strict=True)]
        run = self.runner()
        values = [run(self.model, x, runs[: k * carry_state]) for k, x in enumerate(runs)]
        return [np.stack([each[output] for each in values]) for output in self.model.outputs]

    def reference(self):
        """The runtime's outputs, and its value for each layer by name."""
        values = self.runner()(self.model, self.inputs)
        layers = {
            f"{op.kind.lower()}_{index}" + f"_{position}" * (len(op.outputs) > 1): values[output]
            for index, op in enumerate(self.model.operators)
            for position, output in enumerate(op.outputs)
        }
        as_held = {name: y.view(np.uint8) if y.dtype == bool else y for name, y in layers.items()}
        return [values[output] for output in self.model.outputs], as_held


def single_operator(kind, seed, size=12):
    """One operator on fresh inputs, whose axes are at most about `size` long."""
    draft = Draft(np.random.default_rng([seed, KINDS.index(kind)]), size)
    maker = MAKERS[kind]
    rank = draft.pick(maker.ranks)
    maker.make(draft, kind, draft.fresh(draft.shape(rank), draft.pick(maker.types)))
    return _finish(draft)


def stateful_network():
    """A small LSTM of two time steps, whose hidden state does not reset to 0."""
    draft = Draft(np.random.default_rng(1), size=3)
    MAKERS[LSTM].make(draft, LSTM, draft.fresh((2, 2, 3), "int8"))
    return _finish(draft)


def random_network(seed, layers=8, size=12, kinds=KINDS):
    """A network of about so many operators, often with several inputs and outputs."""
    draft = Draft(np.random.default_rng(seed), size)
    draft.fresh(draft.shape(4), "int8")
    while len(draft.model.operators) < layers:
        x = draft.values[-1] if draft.chance(0.75) else draft.pick(draft.values)
        if math.prod(x.shape) < 4 or draft.chance(0.03):
            x = draft.fresh(draft.shape(4), "int8")
        if x.type != "int8" and draft.chance(0.5):
            kind = "QUANTIZE"
        else:
            fitting = [
                kind
                for kind in kinds
                for _ in range(_WEIGHTS.get(kind, 1))
                if len(x.shape) in MAKERS[kind].ranks and x.type in MAKERS[kind].types
            ]
            kind = draft.pick(fitting or ["QUANTIZE"])
        MAKERS[kind].make(draft, kind, x)
    inner = [value for value in draft.values if value not in draft.model.inputs]
    return _finish(draft, also_outputs=[draft.pick(inner)] if draft.chance(0.3) else [])


def _finish(draft, also_outputs=()):
    model = draft.model
    read = {value for op in model.operators for value in op.inputs}
    model.inputs = [value for value in model.inputs if value in read]
    unread = [value for op in model.operators for value in op.outputs if value not in read]
    model.outputs = list(dict.fromkeys([*also_outputs, *unread]))
    for role in ("input", "output"):
        for index, value in enumerate(getattr(model, f"{role}s")):
            value.name = f"{role}{index}"
    return Network(model, [draft.elements(value.shape, value.type) for value in model.inputs])


def with_float_ends(network, seed):
    """The network behind a QUANTIZE of each signed input, and a DEQUANTIZE of each output."""
    rng = np.random.default_rng(seed)
    inner, model, inputs = network.model, Model(), []
    for value, example in zip(inner.inputs, network.inputs, strict=True):
        if value.type != "uint8":
            # Ties, and reals beyond the integers' range, are where conversions differ.
            steps = np.rint(1.1 * example) - value.zero + rng.choice([0, 0.3, 0.5], value.shape)
            example = np.asarray(steps * np.float32(value.scale), np.float32)
            real = Value(value.shape, "float32", name=value.name)
            model.add("QUANTIZE", [real], value)
            value = real
        model.inputs.append(value)
        inputs.append(example)
    model.operators += inner.operators
    for value in inner.outputs:
        real = Value(value.shape, "float32", name=value.name)
        model.outputs.append(model.add("DEQUANTIZE", [value], real))
    return Network(model, inputs)
