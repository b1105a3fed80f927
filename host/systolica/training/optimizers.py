"""The optimizers, as operators on a shard of the weights. What they remember is a state."""

import math
from dataclasses import dataclass

from systolica_hdl.errors import SystolicaError, unknown

from ..ir import FLOAT32, Builder, State, Tensor, VectorOp
from ..numerics import float_math
from ..numerics.float_math import add, multiply, reciprocal
from ..ops.vector import compute

OPTIMIZERS = ("sgd", "adamw")
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class Optimizer:
    """Both are as PyTorch has them. SGD adds `weight_decay` times a weight to its gradient, and
    AdamW shrinks the weight itself."""

    name: str
    momentum: float
    weight_decay: float

    @classmethod
    def named(cls, name: str, momentum: float, weight_decay: float | None) -> "Optimizer":
        if (name := name.lower()) not in OPTIMIZERS:
            raise unknown("optimizer", name, OPTIMIZERS)
        if not 0 <= momentum < 1 or (momentum and name == "adamw"):
            raise SystolicaError(f"momentum is for sgd, from 0 up to 1; not {momentum} for {name}")
        if not 0 <= (weight_decay or 0) < math.inf:
            raise SystolicaError(f"the weight decay must be 0 or more, not {weight_decay}")
        usual = 0.01 if name == "adamw" else 0.0
        return cls(name, float(momentum), float(usual if weight_decay is None else weight_decay))

    @property
    def usual_rate(self) -> float:
        return 0.001 if self.name == "adamw" else 0.1


class Updater:
    """Adds an optimizer's step to a graph. `states` gets the weights and what it remembers."""

    def __init__(self, builder: Builder, optimizer: Optimizer, rate: Tensor) -> None:
        self.builder, self.optimizer, self.states = builder, optimizer, list[State]()
        self.down = self._floats(float_math.negative(rate))
        self.corrections: list[Tensor] = []
        for k, beta in enumerate(_BETAS if optimizer.name == "adamw" else (), 1):
            # Averages start at zero. Their bias is the same average of a constant 1.
            bias = self._averaged(Tensor(f"bias{k}", (1,), FLOAT32), 1.0, beta)
            self.corrections.append(self._floats(reciprocal(bias)))

    def _floats(self, value: VectorOp) -> Tensor:
        return compute(self.builder, value, FLOAT32)

    def _kept(self, before: Tensor, value: VectorOp) -> Tensor:
        self.states.append(State(before, self._floats(value), 0))
        return self.states[-1].after

    def _averaged(self, before: Tensor, term: float_math.Operand, beta: float) -> Tensor:
        share = (1 - beta) * term if isinstance(term, float) else multiply(term, 1 - beta)
        return self._kept(before, add(multiply(before, beta), share))

    def update(self, weights: Tensor, gradient: Tensor) -> None:
        """`weights` is a state. The others for it are named `WEIGHTS/KIND`."""

        def remembered(kind: str) -> Tensor:
            return Tensor(f"{weights.name}/{kind}", weights.shape, FLOAT32)

        optimizer = self.optimizer
        direction: float_math.Operand = gradient
        if optimizer.name == "adamw":
            first = self._averaged(remembered("mean"), gradient, _BETAS[0])
            second = self._averaged(remembered("square"), multiply(gradient, gradient), _BETAS[1])
            size = add(float_math.sqrt(multiply(second, self.corrections[1])), _EPSILON)
            direction = multiply(multiply(first, self.corrections[0]), reciprocal(size))
        if optimizer.weight_decay:
            direction = add(direction, multiply(weights, optimizer.weight_decay))
        if optimizer.momentum:
            velocity = remembered("velocity")
            direction = self._kept(velocity, add(multiply(velocity, optimizer.momentum), direction))
        self._kept(weights, add(weights, multiply(direction, self.down)))
