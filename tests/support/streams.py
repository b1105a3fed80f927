"""TFLite models that keep state in resource variables."""

from dataclasses import replace

import numpy as np

from .random_networks import Network
from .tflite_writer import Model, Operator, Value, constant


class Stream:
    """A growing model, and the subgraph that gives its variables their first values."""

    def __init__(self):
        self.model, self.initializer = Model(), Model()

    def input(self, like):
        self.model.inputs.append(replace(like))
        return self.model.inputs[-1]

    def starts(self, name, like, values):
        first = replace(like, data=np.asarray(values, like.type))
        self.initializer.add("ASSIGN_VARIABLE", [handle(self.initializer, name), first], [])

    def read(self, name, like):
        return self.model.add("READ_VARIABLE", [handle(self.model, name)], replace(like))

    def assign(self, name, x):
        self.model.add("ASSIGN_VARIABLE", [handle(self.model, name), x], [])

    def network(self, *outputs):
        model = replace(self.model, outputs=list(outputs))
        if self.initializer.operators:
            call = Operator("CALL_ONCE", [], [], {"InitSubgraphIndex": 1})
            model = replace(model, operators=[call, *model.operators], subgraphs=[self.initializer])
        return Network(model, [])


def handle(model, name):
    return model.add("VAR_HANDLE", [], Value((), "resource"), SharedName=name)


def ring_buffer(type="int8", first="varied"):
    """The last five of a stream's rows, which come two at a time. `first` says how the three that
    it keeps start: "varied", "uniform", or with "none" as the runtime leaves them."""
    scale, zero = {"int8": (0.1, -7), "int16": (0.1, 0)}.get(type, (None, 0))
    new, kept, window = (Value((1, rows, 5), type, scale, zero) for rows in (2, 3, 5))
    stream = Stream()
    if first != "none":
        stream.starts("ring", kept, (np.arange(15) * (first == "varied") - 9).reshape(kept.shape))
    stream.model.add(
        "CONCATENATION", [stream.read("ring", kept), stream.input(new)], window, Axis=1
    )
    bounds = map(constant, ([0, -3, 0], [1, 5, 5], [1, 1, 1]))
    stream.assign("ring", stream.model.add("STRIDED_SLICE", [window, *bounds], kept, BeginMask=0))
    return stream.network(window)
