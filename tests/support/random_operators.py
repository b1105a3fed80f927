"""A TFLite model that is being drafted, and the registry of makers, each of which adds one
operator with random options. Importing `random_networks` registers them all."""

import math
from collections import namedtuple

import numpy as np

from .tflite_writer import Model, Value

SIGNED = ("int8", "int8", "int16")
Maker = namedtuple("Maker", "make ranks types")
MAKERS = {}
KINDS = []
"""The makers' operators, in order."""


def maker(*kinds, ranks=(1, 2, 3, 4, 4), types=SIGNED):
    def register(make):
        MAKERS.update(dict.fromkeys(kinds, Maker(make, ranks, types)))
        KINDS[:] = sorted(MAKERS)
        return make

    return register


class Draft:
    """A growing model. `rms` estimates each activation's real size, which sets later scales so
    that results neither vanish nor saturate."""

    def __init__(self, rng, size):
        self.rng, self.size = rng, size
        self.model, self.values, self.rms = Model(), [], {}

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def channels(self):
        return self.pick([1, 3, 4, 8, 16, *(self.between(2, 2 * self.size) for _ in range(5))])

    def shape(self, rank):
        batch = [self.pick([1, 1, 1, 2, 3])] * (rank >= 4)
        middle = [self.between(1, self.size) for _ in range(rank - 1 - len(batch))]
        return (*batch, *middle, self.channels())

    def is_large(self, shape):
        return math.prod(shape) > 2 * self.size**3

    def elements(self, shape, type):
        if type in ("float32", "bool"):
            reals = self.rng.normal(0, 1, shape)
            return np.asarray(reals > 0 if type == "bool" else reals, type)
        limits = np.iinfo(type)
        return self.rng.integers(limits.min, limits.max, shape, type, endpoint=True)

    def activation(self, shape, type, rms):
        """A tensor whose range suits values of about `rms`."""
        steps = self.rng.uniform(30, 60) * (256 if type == "int16" else 1)
        zero = self.pick([0, -128, *(self.between(-40, 40) for _ in range(8))])
        zero = {"int8": zero, "uint8": zero + 128, "int16": 0}[type]
        return self.known(Value(tuple(shape), type, float(np.float32(rms / steps)), zero), rms)

    def like(self, x, shape):
        return self.known(Value(tuple(shape), x.type, x.scale, x.zero), self.rms[x])

    def known(self, value, rms):
        self.rms[value] = rms
        return value

    def fresh(self, shape, type, *, like=None, fixed=False):
        """A new input of the model or, if `fixed`, a constant."""
        x = self.like(like, shape) if like else self.activation(shape, type, self.rng.uniform(1, 3))
        limits = np.iinfo(type)
        centre = (limits.min + limits.max) / 2
        self.rms[x] = x.scale * math.hypot(2**limits.bits / 12**0.5, x.zero - centre)
        if fixed:
            x.data = self.elements(shape, type)
        else:
            self.model.inputs.append(x)
            self.values.append(x)
        return x

    def fused(self):
        return {"FusedActivationFunction": self.pick([0, 0, 0, 0, 1, 1, 3, 3, 2])}

    def axis(self, axis, rank):
        return axis - rank * self.chance(0.3)

    def add(self, kind, inputs, output, **options):
        self.model.add(kind, inputs, output, **options)
        self.values += self.model.operators[-1].outputs
        return output
