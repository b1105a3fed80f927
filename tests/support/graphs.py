"""Small graphs written directly in the IR, a node at a time."""

from dataclasses import replace

import numpy as np

from systolica import ir
from systolica.ops.conv import ArrayConv
from systolica.ops.vector import compute
from systolica_hdl.isa import Rounding
from tests.support.programs import random_values


def tensor(shape, dtype="int8", name="t", data=None):
    return ir.Tensor(name, tuple(map(int, shape)), np.dtype(dtype), data)


def constant(data, name="constant"):
    return ir.Tensor.constant(name, data)


def _built(layer, add):
    builder = ir.Builder()
    builder.layer = layer
    add(builder)
    (only,) = builder.nodes
    return only


def node(op, *inputs, layer=None):
    """`op` on `inputs`, with the output that the builder infers."""
    return _built(layer or op.name, lambda builder: builder.add(op, *inputs))


def program(result, dtype="int8", layer="each"):
    """The node that computes a vector op at each element."""
    return _built(layer, lambda builder: compute(builder, result, np.dtype(dtype)))


def changed(old, *inputs, **attributes):
    """The same node with other leading inputs, or other attributes."""
    inputs += old.inputs[len(inputs) :]
    return node(replace(old.op, **attributes), *inputs, layer=old.layer)


def graph_of(*nodes, outputs=None):
    """Whatever `nodes` read and do not make is an input. By default the last gives the output."""
    made = {y for each in nodes for y in each.outputs}
    inputs = {x: 0 for each in nodes for x in each.inputs if x not in made and not x.is_constant}
    return ir.Graph(
        inputs=tuple(map(ir.IOTensor.of, inputs)),
        outputs=tuple(map(ir.IOTensor.of, outputs or nodes[-1].outputs)),
        nodes=nodes,
    )


def padded_evenly(window, x):
    """With as much padding after the image as before it, or with enough for one output."""
    image = x.shape[1:3]
    outputs = [
        max(1, (size + 2 * window.before[axis] - window.reach(axis)) // window.stride[axis] + 1)
        for axis, size in enumerate(image)
    ]
    return window.padded_to(image, outputs)


def conv(rng, x, outputs, window=None, groups=1, layer="conv"):
    """A convolution with random weights, scaled so that few of its outputs saturate."""
    window = padded_evenly(window or ir.Window(), x)
    shape = (outputs, *window.size, x.shape[-1] // groups)
    dtype = rng.choice(["int8", "uint8"])
    middle = {"int8": 0, "uint8": 128}
    per_channel = rng.random() < 0.7
    constants = [constant(random_values(rng, shape, dtype), "weights")]
    if rng.random() < 0.7:
        constants.append(constant(rng.integers(-3000, 3000, outputs, "int32"), "bias"))
    op = ArrayConv(
        window=window,
        input_zero=middle[x.dtype.name] + int(rng.integers(-9, 9)),
        weight_zero=middle[dtype] + int(rng.integers(-9, 9)),
        requantization=ir.Requantization(
            multiplier=rng.integers(1 << 30, 1 << 31, outputs) if per_channel else 3 << 29,
            shift=38 + int(np.prod(shape[1:])).bit_length() // 2,
            rounding=Rounding.DOUBLE,
            offset=3,
            low=-120,
            high=127,
        ),
        element=ir.INT8,
    )
    return node(op, x, *constants, layer=layer)
